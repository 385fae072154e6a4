"""Pure functions: which GPUs to serve and which builds fit them, with typed reasons. wording.py has the words."""
