"""HTTP: requests, remote zips, and downloads that resume."""
