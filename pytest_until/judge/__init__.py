"""What a verdict is made of."""
