"""From one version of an index to the next: deleting, appending, merging and committing."""
