"""Runs jobs on a Slurm cluster, through the ordinary commands and one user's account."""
