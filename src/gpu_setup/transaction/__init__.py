"""Carries changes into an environment: everything is fetched and staged first, and then swapped in at once."""
