"""What is common to the clusters that choose their tasks' nodes themselves: Slurm and YARN."""
