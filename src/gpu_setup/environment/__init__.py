"""The target Python: where it is, and what it holds."""
