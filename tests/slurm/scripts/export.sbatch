#!/bin/bash
#SBATCH -N2 --export=KEPT,GIVEN=1
echo "batch: $KEPT $GIVEN $DROPPED"
export LATER=2
show=(/bin/sh -c 'echo "$KEPT,$GIVEN,$LATER,$SHARD"')
srun "${show[@]}"
srun --export=ALL,SHARD=3 "${show[@]}"
srun --export=LATER "${show[@]}"
srun --export NONE "${show[@]}"
