"""Pure: whether a compiled package can work beside a torch build, on given GPUs."""
