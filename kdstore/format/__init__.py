"""The specifications in formats/, as code."""
