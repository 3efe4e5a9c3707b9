#!/bin/bash
#SBATCH -N2 --time=1 --signal=SIGUSR2@55
trap 'echo the shell too' USR2
srun bash -c 'trap "echo saved; kill \$!; exit 0" USR2; sleep 100 & wait'
