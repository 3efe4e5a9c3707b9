#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1 --mem-per-cpu=100 -J my-name -A physics
env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >batch$SLURM_ARRAY_TASK_ID
srun bash -c 'env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >task$SLURM_ARRAY_TASK_ID-$SLURM_PROCID'
