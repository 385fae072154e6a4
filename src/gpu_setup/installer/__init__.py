"""Solves, fetches, stages and swaps in a torch build."""
