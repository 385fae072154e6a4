"""The packages beside torch's build, which uv or pip resolves against stand-ins for it."""
