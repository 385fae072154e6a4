"""Fetches and unpacks everything new into a folder beside the environment."""
