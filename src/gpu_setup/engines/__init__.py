"""uv and pip behind one Protocol. Neither is let loose on the environment: they resolve, and fill a stage."""
