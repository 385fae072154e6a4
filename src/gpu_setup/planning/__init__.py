"""The stages before resolving: the target, and whether the installed torch can stay."""
