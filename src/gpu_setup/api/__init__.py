"""The public functions, each a straight line of stages. Start reading at install.py."""
