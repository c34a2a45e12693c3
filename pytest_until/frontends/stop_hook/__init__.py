"""/until: the judge inside the user's own conversation, kept going by a Stop hook."""
