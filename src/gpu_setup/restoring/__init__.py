"""What `undo` has in place of resolving: the recorded versions are given, and only their files must be found."""
