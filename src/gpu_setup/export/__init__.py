"""A resolution for elsewhere: text that other tools act on, a lock, or a bundle of wheels."""
