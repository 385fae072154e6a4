"""The deciding stages: the target, keeping or replacing torch, resolving, and the changes that follow."""
