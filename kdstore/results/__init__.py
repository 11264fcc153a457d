"""What queries return, and those that take more than one native call."""
