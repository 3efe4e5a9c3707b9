"""`srun`, for the tasks of an sbatch script.

Each task gets a copy of this package, so it uses only the standard library, as of Python 3.8.
"""
