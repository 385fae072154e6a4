"""Puts a stage in the place of what leaves, all at once or not at all."""
