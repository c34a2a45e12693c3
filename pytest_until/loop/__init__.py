"""The one loop under every front end that has an agent."""
