"""Slash commands and hook entries for each agent client."""
