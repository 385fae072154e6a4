"""Finds the limits that make a package import, from its failure's own evidence. Start reading at search.py."""
