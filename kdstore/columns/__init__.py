"""Columns in memory: their values, exact conversions, and other libraries' forms of them."""
