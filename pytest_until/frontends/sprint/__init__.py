"""The sprint: one verified commit per good iteration, until a deadline."""
