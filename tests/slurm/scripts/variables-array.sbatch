#!/bin/bash
#SBATCH --gpus=2 --mem-per-gpu=1G --array=0-2:2%1 -p short
env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >batch$SLURM_ARRAY_TASK_ID
srun bash -c 'env | grep -E "^(SLURM|SRUN|CUDA_VISIBLE_DEVICES=.|ENVIRONMENT)" | sort >task$SLURM_ARRAY_TASK_ID-$SLURM_PROCID'
