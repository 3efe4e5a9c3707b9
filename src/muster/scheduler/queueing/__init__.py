"""Which pending request goes next, and whether its quota lets it."""
