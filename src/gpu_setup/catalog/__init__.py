"""The builds that exist: known ones from data, and those that an index offers today."""
