"""Utilities that any part may use. Nothing here knows about trees or their files."""
