"""The front ends: each a main loop over the same judge."""
