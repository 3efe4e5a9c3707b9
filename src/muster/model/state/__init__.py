"""What the server knows about submitted jobs and about nodes."""
