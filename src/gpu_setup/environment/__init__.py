"""The target Python: where it is, what it holds, and what its user asks for and has configured."""
