"""The order of the steps. Nothing here prints or exits."""
