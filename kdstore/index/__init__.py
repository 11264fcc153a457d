"""Opened indexes: snapshots, and the segments that they list."""
