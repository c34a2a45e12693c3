"""The pytest options."""
