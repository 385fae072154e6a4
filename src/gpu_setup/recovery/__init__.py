"""The journal, folder locks and careful renames. Standard library only: our dependencies may be half replaced."""
