#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --gres=gpu:2
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
show() {
  echo "== step $((++step))"
  srun "$@" sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME \
    gpus=$SLURM_STEP_GPUS cpus=$SLURM_CPUS_ON_NODE $SLURM_NNODES $SLURM_NTASKS $SLURM_TASKS_PER_NODE' | sort
  echo "exit ${PIPESTATUS[0]}"
}
show
show -N1
show -n1
show -n 2
show --ntasks 3
show --ntasks=9
show -N3
show -w "${nodes[1]}" -N1 -n1
show --nodelist="${nodes[1]}" --nodes 1 --ntasks=2
show -x "${nodes[0]}" -n1
show -r1 -N1 -n1
show --ntasks-per-node 1
show -n4 -m cyclic
show -n2 -c2
show -On5
show -n1 -N1 --gres gpu:1
show -n2 -G2
show --gpus-per-task=1 -n2 -N1
show --gres=none -n1
show --exact -n1 -N1
show --gpu-bind=single:1 --cpu-bind none
show --gpu-bind=map_gpu:1,0 --mem=0 -Qu
