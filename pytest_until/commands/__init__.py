"""The `do-until` commands."""
