"""torch's build, whose files gpu-setup chooses itself: torch, its companions and the vendor's packages."""
