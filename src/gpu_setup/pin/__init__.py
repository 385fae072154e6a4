"""What an install leaves in an environment beside its packages: the state, the pin and the start-up hooks."""
