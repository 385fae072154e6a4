"""Processes, threads, signals and files."""
