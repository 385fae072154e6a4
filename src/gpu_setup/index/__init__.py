"""Package sources: their settings, their pages, and bundles."""
