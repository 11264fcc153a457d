"""From the caller's data to a finished index."""
