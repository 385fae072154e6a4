"""The compiler for a GPU: the user's own if it suits torch, and otherwise one that is fetched."""
