#!/bin/bash
#SBATCH --array=3,5 -J files -o %x_%3a.out --error=%x_%a.err
echo "out $SLURM_ARRAY_TASK_ID"
echo "err $SLURM_ARRAY_TASK_COUNT" >&2
