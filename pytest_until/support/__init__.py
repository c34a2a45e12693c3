"""Plumbing that knows nothing of loops or verdicts."""
