"""Runs the installed torch and the staged one, and decides what a failure means for the install."""
