"""What the API replies."""
