"""Proves, in a child process of the target Python, that torch computes."""
