"""The sets of packages that an environment has had, so that doctor can say what has changed and `undo` can go back."""
