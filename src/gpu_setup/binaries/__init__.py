"""Pure functions: what a wheel or an installed package says of itself in its files."""
