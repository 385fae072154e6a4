"""Imports packages in a child of the target Python, and reads from a failure which package lacks what."""
