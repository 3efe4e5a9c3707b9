"""What an sbatch script finds when Muster runs it."""
