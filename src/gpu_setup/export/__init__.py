"""A chosen build as text that other tools act on."""
