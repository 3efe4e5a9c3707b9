#!/bin/bash
#SBATCH --time=1 --signal=B:USR1@58
trap 'echo saved; exit 0' USR1
sleep 100 &
wait
exit 1
