"""A folder of index files that answers as one."""
