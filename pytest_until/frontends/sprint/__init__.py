"""The sprint: one verified commit per good turn, until a deadline."""
