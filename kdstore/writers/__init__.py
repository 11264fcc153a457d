"""Tables of results as files."""
