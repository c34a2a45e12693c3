"""How each kind of check is run."""
