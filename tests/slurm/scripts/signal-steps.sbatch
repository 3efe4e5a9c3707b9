#!/bin/bash
#SBATCH -N2 --time=1 --signal=SIGUSR2@55
trap 'echo the shell too' USR2
# A loop, since Slurm may signal a child first: a shell that only waited for it would end untold.
srun bash -c 'trap "echo saved; exit 0" USR2; while :; do sleep 1; done'
