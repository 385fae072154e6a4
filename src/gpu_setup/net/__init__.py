"""Index pages, downloads and the cache."""
