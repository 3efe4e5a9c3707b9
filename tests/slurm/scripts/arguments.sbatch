#!/bin/bash -eu
#SBATCH --time 1 # a comment
printf '<%s>' "$@" "$#" "$LINENO" "$([ "${BASH_SOURCE[0]}" -ef "$0" ] && grep -c '^#SBATCH' "$0")"
module load tools
step() { echo "step $SLURM_PROCID"; }
export -f step
srun bash -c 'step; module load more'
false
echo not reached
