"""What is known of GPUs and their drivers, whichever machine they are in."""
