"""Makes the next version of an index: deleting, appending, merging and committing."""
