#!/bin/bash
#SBATCH -N2 -n2
srun sh -c 'exit $((SLURM_PROCID * 3))'; echo $?
srun sh -c '[ $SLURM_PROCID = 0 ] || kill -KILL $$; exit 5'; echo $?
srun no-such-program; echo $?
srun --kill-on-bad-exit=1 sh -c '[ $SLURM_PROCID = 0 ] || exit 7; sleep 60 && echo survived' || echo stopped
srun -K0 sh -c '[ $SLURM_PROCID = 0 ] || exit 7; sleep 1; echo survived'; echo $?
srun -W1 sh -c '[ $SLURM_PROCID = 0 ] || exit 0; sleep 60 && echo survived'
exit 9
