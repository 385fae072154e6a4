"""Package sources: HTTP, listings, remote zips, downloads, the cache and bundles."""
