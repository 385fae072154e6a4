"""A resolution as people and programs see it: a plan, findings, a recipe for another tool, and progress lines."""
