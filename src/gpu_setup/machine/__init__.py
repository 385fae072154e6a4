"""Finds out what a machine has. A source that fails becomes evidence, and the others carry on."""
