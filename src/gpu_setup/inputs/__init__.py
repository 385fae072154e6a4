"""What the user asks for and has configured: options, requirements, pip's and uv's settings, pyproject.toml."""
