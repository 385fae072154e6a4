"""What a known error means on this machine. data/errors.toml has the errors, and names the functions of this folder."""
