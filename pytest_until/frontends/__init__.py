"""The front ends. Each is thin, and has no judging logic."""
