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

# Slurm gives SIGTERM to a step's first process alone, or to all: its ProctrackType decides. A second
# one makes many programs give up saving, so it is passed on only if an idle process has survived it.
stand_by() { sleep 999999999 & bystander=$!; }
needs_telling() {
  local idle=$bystander
  bystander=
  sleep 0.05 # Slurm signals one process after another
  [ "$idle" ] && kill -KILL "$idle"
}

# With those that left the command's group. A group is signalled at once, so that no shell sees its
# child end before it is told itself.
process_groups() (
  . "$run/$position.sh"
  grep -lsxzF "MUSTER_ATTEMPT_ID=$attempt" /proc/[0-9]*/environ | sed 's/environ$/stat/' |
    xargs -r sed -n 's/.*) . [0-9]* \([0-9]*\) .*/-\1/p' | sort -u - <(echo "-$pid")
)

# A trap ends `wait` with a code of its own, and the command may be gone once the trap has run. Call
# this when no child is left: if bash lost the code to a signal, it would wait for the others.
correct_code() {
  wait $pid
  local kept=$?
  ((kept < 0 || kept == 127)) || code=$kept
}

run_task() {
  local position=$1 told= bystander= pid code groups
  exec >>"$run/$1.log" 2>&1 </dev/null
  tell() { [ "$bystander" ] && needs_telling && kill -TERM -- $(process_groups); }
  trap 'told=1; tell' TERM URG
  record "$1.start" "$SLURMD_NODENAME" "$SLURM_JOB_ID"
  set -m
  (load_task "$1" && exec "${enter[@]}" "${command[@]}") &
  pid=$!
  exec 2>/dev/null
  stand_by
  set +m
  [ -z "$told" ] || tell
  until wait $pid; code=$?; ! kill -0 $pid; do :; done
  tell
  correct_code
  groups=$(process_groups)
  . "$run/settings"
  for ((left = grace * 10; left > 0; left--)); do kill -0 -- $groups && sleep 0.1 || break; done
  kill -KILL -- $groups
  record "$1.exit" "$code" "${told:-0}" "$(stat --format=%s "$run/$1.log")"
}

# An sbatch script keeps Slurm's variables, its output file and its signals, and may be requeued.
run_script() {
  local told= bystander= pid code position signal nodes
  rm -f "$run"/*.exit
  ln -sfn "$(readlink /proc/$$/fd/1)" "$run/0.log"
  hostname >"$run/hosts"
  chmod u+x "$run/script"
  mapfile -t nodes < <(scontrol show hostnames)
  for ((position = 0; position < tasks; position++)); do
    record "$position.start" "${nodes[position]:-$nodes}" "$SLURM_JOB_ID"
  done
  for signal in HUP INT USR1 USR2 URG; do trap "kill -$signal \$pid" $signal; done
  trap 'told=1; needs_telling && kill -TERM $pid' TERM
  set -m
  (. "$run/setup"; . "$run/0.sh"; export -- "${variables[@]}"; exec "${command[@]}") &
  pid=$!
  exec 2>/dev/null
  stand_by
  set +m
  until wait $pid; code=$?; ! kill -0 $pid; do :; done
  needs_telling
  correct_code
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
# srun itself must not be told to stop: it would kill its tasks at once. Slurm may give the signal
# to every process of a task, so it is one that they ignore.
stop() { if [ "$tasks" = 1 ]; then kill -TERM $!; else scancel --signal=URG "$SLURM_JOB_ID"; fi; }
trap 'record warned; [ -z "$saves" ] || stop' USR1
trap stop USR2
trap '[ "$tasks" != 1 ] || stop' TERM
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
