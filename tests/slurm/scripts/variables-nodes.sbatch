#!/bin/bash
#SBATCH -N2 -c2 --gpus-per-node=2 --mem=1G --open-mode=append
env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >batch$SLURM_ARRAY_TASK_ID
srun bash -c 'env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >task$SLURM_ARRAY_TASK_ID-$SLURM_PROCID'
