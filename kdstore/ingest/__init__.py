"""The one way in for a table of any origin: its coordinates, their units and its columns."""
