#!/bin/bash
#SBATCH -N2 -n2 -J streams
printf 'one\ntwo\n' | srun sh -c 'echo $SLURM_PROCID $(cat)' | sort
echo only | srun -i 1 sh -c 'echo $SLURM_PROCID $(cat)' | sort
echo none | srun --input=none cat
srun -l sh -c 'echo out; echo err >&2' 2>errors | sort; sort -o errors errors
srun --output=%x-%2t.out -e %x-%n.err sh -c 'echo out $SLURM_PROCID; echo err >&2'
srun -n1 -N1 -o both sh -c 'echo first'
srun -n1 -N1 -o both --open-mode=append sh -c 'echo second >&2'
srun -N1 -n1 -r1 head -c 300000 /dev/zero | wc -c
srun -N1 -n1 -r1 printf '\377\000no newline' | od -c
seq 100000 | srun wc -l
mkdir below; srun -D below -N1 -n1 sh -c 'basename "$PWD"'
printf '0 echo lead %%t\n* echo other %%t %%o\n' >table; srun --multi-prog table | sort
