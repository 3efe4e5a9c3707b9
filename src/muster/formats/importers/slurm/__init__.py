"""An sbatch script."""

from muster.formats.importers.slurm.job import from_script

__all__ = ["from_script"]
