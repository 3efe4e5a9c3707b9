#!/bin/sh
# `srun` for an image that has no Python.
stop() { echo "srun: error: $1 needs Python 3.8 or later in the image" >&2; exit 1; }
tasks=$SLURM_NTASKS nodes= per_node=$SLURM_NTASKS_PER_NODE hosts=$SLURM_JOB_NODELIST
while [ $# -gt 0 ]; do
  option=$1 value=
  case $option in
    --) shift; break ;;
    --*=*) value=${option#*=} option=${option%%=*} ;;
    -[cNnw] | --ntasks | --nodes | --ntasks-per-node | --nodelist) value=$2; [ $# -lt 2 ] || shift ;;
    -[cNnw]?*) value=${option#-?} option=${option%"$value"} ;;
    -*) ;;
    *) break ;;
  esac
  shift
  case $option in
    -n | --ntasks) tasks=$value ;;
    -N | --nodes) nodes=${value%-*} ;;
    --ntasks-per-node) per_node=$value ;;
    -w | --nodelist) hosts=$value ;;
    -c | --cpus-per-task | --cpu[-_]bind | --mem | --overlap | -u | --unbuffered) ;;
    *) stop "$option" ;;
  esac
done
[ -z "$SLURM_GPUS_PER_TASK$SLURM_GPU_BIND$SLURM_NTASKS_PER_GPU" ] || stop 'giving tasks GPUs of their own'
[ -z "$MUSTER_SIGNALS_STEPS$SLURM_DISTRIBUTION" ] || stop 'a job with --signal or --distribution'
case $#:1$tasks$nodes$per_node in 0:* | *:*[!0-9]*)
  echo 'usage: srun [-n TASKS] [-N NODES] [-w HOSTS] COMMAND...' >&2; exit 1 ;;
esac
all=$(($(echo "$hosts" | tr , '\n' | wc -l)))
[ "${nodes:-0}" -gt 0 ] && [ "$nodes" -le $all ] || nodes=$all
: "${tasks:=$((nodes * ${per_node:-1}))}"
[ "$tasks" -ge "$nodes" ] || nodes=$tasks
if [ "$nodes" -lt $all ]; then
  mkdir "$MUSTER_FOLDER/choosing" 2>/dev/null || stop 'choosing nodes for steps side by side'
  trap 'rmdir "$MUSTER_FOLDER/choosing"' EXIT
fi
quoted() { for word; do printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"; done; }
exported() (
  unset ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
  unset CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES HOSTNAME TMPDIR
  unset $(env | sed -n 's/^\(MUSTER_[A-Z0-9_]*\)=.*/\1/p')
  export -p
)
first=${SLURM_JOB_NODELIST%%,*} started=
export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks SLURM_STEP_NUM_TASKS=$tasks SLURM_STEP_ID=0
export SLURM_STEP_NUM_NODES=$nodes SLURM_STEP_NODELIST=$hosts SLURM_PROCID=0 SLURM_NODEID=0
export SLURM_LOCALID SLURMD_NODENAME
exec 3<&0
for SLURMD_NODENAME in $(echo "$hosts" | tr , ' '); do
  [ $SLURM_NODEID -lt "$nodes" ] || break
  SLURM_LOCALID=0
  while [ $SLURM_LOCALID -lt $((tasks / nodes + (SLURM_NODEID < tasks % nodes))) ]; do
    if [ "$SLURMD_NODENAME" != "$first" ]; then
      "$MUSTER_FOLDER/ssh" "$SLURMD_NODENAME" "$(exported)
cd $(quoted "$PWD") && exec $(quoted "$@")" &
    elif [ "$SLURM_PROCID" = 0 ]; then "$@" <&3 &
    else "$@" &
    fi
    started="$started $!" SLURM_LOCALID=$((SLURM_LOCALID + 1)) SLURM_PROCID=$((SLURM_PROCID + 1))
  done
  SLURM_NODEID=$((SLURM_NODEID + 1))
done
worst=0
for each in $started; do
  wait "$each"
  status=$?
  [ $status -le $worst ] || worst=$status
done
exit $worst
