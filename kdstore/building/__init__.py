"""Builds an index from the caller's data."""
