"""Whether a compiled package suits a torch and a card, as far as its files tell."""
