"""What jobs have printed of their metrics. Nothing is stored, so a job pays nothing."""
