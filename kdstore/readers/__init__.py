"""Files of points as people have them. A format's module is imported when a file needs it."""
