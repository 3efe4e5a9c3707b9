"""What a job that was written for another system still expects of its tasks' surroundings."""

from __future__ import annotations

from typing import Literal

Dialect = Literal["kubernetes", "volcano", "frameworkcontroller", "launcher", "slurm", "submarine"]

ENTRYPOINT = "<entrypoint>"  # as a command's first word: the image's own program
# In these, `$(NAME)` in a command or a variable stands for a variable's value.
WITH_REFERENCES = ("kubernetes", "volcano", "frameworkcontroller")
BARRIER_DIRECTORY = "/mnt/frameworkbarrier"
MPI_SLOTS = "MUSTER_MPI_SLOTS"  # in a role's `env`: how many ranks each of its tasks takes
