"""Reads the output of a user's program: its lines, the failure among them, and what must not be repeated."""
