"""Pure functions: machine + Python + request + builds give ranked builds, with reasons."""
