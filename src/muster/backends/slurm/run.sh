#!/bin/bash -l
# What Slurm runs. Arguments: the installation's directory, and a batch's name. It also runs each
# task, with `task` and the run's directory. All that it finds out is left in that directory.

# Writes the time and some words. Slurm's signals reach `date` and `mv` too, so it tries again.
record() {
  local now try
  for try in 1 2 3; do
    now=$(date +%s.%N) && echo "$now" "${@:2}" >"$run/$1.new" && mv "$run/$1.new" "$run/$1" && break
  done
}

load_task() {
  . "$run/settings"
  . "$run/setup"
  read -ra hosts <"$run/hosts"
  image= enter=()
  . "$run/$1.sh"
  variables+=("MUSTER_STARTED_AT=$(date +%s)")
  cd "${work:-$SLURM_SUBMIT_DIR}" || return
  # Lightning, JAX and others would take these for the job's shape, in place of Muster's variables.
  local name
  for name in ${!SLURM_@}; do [[ $name =~ ^SLURM_(JOB_ID|CONF)$ ]] || unset "$name"; done
  if [ "$image" ]; then use_image; else export -- "${variables[@]}"; fi
}

# The job's variables go over the image's, and of the node's only those about its GPUs go in.
use_image() {
  local name
  for name in SLURM_JOB_ID {CUDA,ROCR}_VISIBLE_DEVICES; do
    [ -z "${!name+set}" ] || variables=("$name=${!name}" "${variables[@]}")
  done
  enter=("$(command -v apptainer || command -v singularity || echo apptainer)")
  name=${enter##*/}
  export -- "${variables[@]/#/${name^^}ENV_}"
  enter+=(--silent exec --cleanenv --no-eval --bind "$root" --pwd "$PWD")
  [ -z "$gpus" ] || { [ -e /dev/kfd ] && enter+=(--rocm) || enter+=(--nv); }
  enter+=("$image")
}

run_task() {
  local told= pid code
  exec >>"$run/$1.log" 2>&1 </dev/null
  trap 'told=1; [ -z "$pid" ] || kill -TERM -- "-$pid" 2>/dev/null' TERM
  record "$1.start" "$SLURMD_NODENAME" "$SLURM_JOB_ID"
  set -m
  (load_task "$1" && exec "${enter[@]}" "${command[@]}") &
  pid=$!
  set +m
  exec 2>/dev/null
  [ -z "$told" ] || kill -TERM -- "-$pid"
  until wait $pid; code=$?; ! kill -0 $pid; do :; done
  # Slurm signals the command too, which may end before this shell is told.
  sleep 0.05
  kill -TERM -- "-$pid"
  . "$run/settings"
  for ((left = grace * 10; left > 0; left--)); do kill -0 -- "-$pid" && sleep 0.1 || break; done
  kill -KILL -- "-$pid"
  record "$1.exit" "$code" "${told:-0}" "$(stat --format=%s "$run/$1.log")"
}

# An sbatch script keeps Slurm's variables, its output file and its signals, and may be requeued.
run_script() {
  local told= code position signal nodes
  rm -f "$run"/*.exit
  ln -sfn "$(readlink /proc/$$/fd/1)" "$run/0.log"
  hostname >"$run/hosts"
  chmod u+x "$run/script"
  mapfile -t nodes < <(scontrol show hostnames)
  for ((position = 0; position < tasks; position++)); do
    record "$position.start" "${nodes[position]:-$nodes}" "$SLURM_JOB_ID"
  done
  for signal in HUP INT USR1 USR2 URG; do trap "kill -$signal \$!" $signal; done
  trap 'told=1; kill -TERM $!' TERM
  set -m
  (. "$run/setup"; . "$run/0.sh"; export -- "${variables[@]}"; exec "${command[@]}") &
  set +m
  exec 2>/dev/null
  until wait $!; code=$?; ! kill -0 $!; do :; done
  for ((position = 0; position < tasks; position++)); do
    record "$position.exit" "$code" "${told:-0}"
  done
  exit "$code"
}

case $1 in
  task) run=$2; run_task "$SLURM_PROCID"; exit ;;
  beside) run=$2; load_task "$3" >/dev/null 2>&1; shift 3; exec "${enter[@]}" "$@" >&3 3>&- ;;
esac

batch=$1/batches/$2
mapfile -t runs <"$batch/runs" || exit
run=$1/runs/${runs[${#runs[@]} > 1 ? SLURM_ARRAY_TASK_ID : 0]}
[ -e "$run/settings" ] || exit 0
# Whatever happened to its submission, only one job of Slurm's begins a run.
mkdir "$run/began" 2>/dev/null && : >"$run/began/$SLURM_JOB_ID"
[ -e "$run/began/$SLURM_JOB_ID" ] || exit 0
script=
. "$run/settings"
mkdir -p "$checkpoints"
[ -z "$script" ] || run_script
exec >>"$run/slurm.log" 2>&1
# srun itself must not be told to stop: it would kill its tasks at once.
stop() { if [ "$tasks" = 1 ]; then kill -TERM $!; else scancel --signal=TERM "$SLURM_JOB_ID"; fi; }
trap 'record warned; [ -z "$saves" ] || stop' USR1
trap stop USR2
trap : TERM
if [ "$tasks" = 1 ]; then
  hostname >"$run/hosts"
  SLURM_PROCID=0 bash "$batch/run.sh" task "$run" &
else
  step="$step --distribution=block --kill-on-bad-exit=0 --wait=0 --export=ALL"
  srun $step --label hostname | sort -n | awk '{printf "%s ", $2}' >"$run/hosts"
  [ "$(wc -w <"$run/hosts")" = "$tasks" ] || exit 1
  srun $step bash "$batch/run.sh" task "$run" &
fi
until wait $!; ! kill -0 $! 2>/dev/null; do :; done
