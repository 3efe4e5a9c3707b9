#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 --gres=gpu:2
meet='touch here.$SLURM_STEP_ID; until [ $(ls here.* | wc -l) = $0 ]; do sleep 0.1; done'
for _ in 1 2 3 4; do
  srun -N1 -n1 --exclusive --gres=gpu:1 sh -c "echo \$SLURMD_NODENAME \$SLURM_STEP_GPUS >>places; $meet" 4 &
done
wait; sort -o places places; rm here.*
for _ in 1 2 3; do srun --overlap -N1 -n1 sh -c "$meet" 3 & done
wait; rm here.*
for _ in 1 2; do srun sh -c '[ $SLURM_PROCID != 0 ] || { echo begin; sleep 1; echo end; }' & done
wait
