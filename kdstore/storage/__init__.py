"""Files of named, checksummed sections. Nothing here knows about trees."""
