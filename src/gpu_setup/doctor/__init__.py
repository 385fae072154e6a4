"""Checks, each a pure function of what was probed, and the order in which their findings are told."""
