"""Source builds: what a source tree needs, the compilers that are here, and the build itself."""
