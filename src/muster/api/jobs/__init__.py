"""What the routes for jobs share: submission, status and logs."""
