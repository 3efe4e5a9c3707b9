#!/bin/bash
#SBATCH --array=1-2 --requeue --open-mode=append -o member%a
echo "run ${SLURM_RESTART_COUNT:-0}" >>runs$SLURM_ARRAY_TASK_ID
if [ $SLURM_ARRAY_TASK_ID = 2 ] && [ -z "$SLURM_RESTART_COUNT" ]; then
  exec 2>/dev/null
  scontrol requeue ${SLURM_ARRAY_JOB_ID}_2
  sleep 30 && echo survived
fi
