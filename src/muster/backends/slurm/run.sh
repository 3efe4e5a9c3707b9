#!/bin/bash -l
# What Slurm runs. Arguments: the installation's directory, and a batch's name. It also runs each
# task, with `task` and the run's directory. All that it finds out is left in that directory.
record() { echo "${@:2}" >"$run/$1.new" && mv "$run/$1.new" "$run/$1"; }

load_task() {
  . "$run/settings"
  . "$run/setup"
  read -ra hosts <"$run/hosts"
  . "$run/$1.sh"
  cd "${work:-$HOME}" || return
  # Lightning, JAX and others would take these for the job's shape, in place of Muster's variables.
  local name
  for name in ${!SLURM_@}; do [[ $name =~ ^SLURM_(JOB_ID|CONF)$ ]] || unset "$name"; done
  export -- "${variables[@]}"
}

run_task() {
  local told= pid code
  exec >>"$run/$1.log" 2>&1 </dev/null
  trap 'told=1; [ -z "$pid" ] || kill -TERM -- "-$pid" 2>/dev/null' TERM
  record "$1.start" "$(date +%s.%N)" "$SLURMD_NODENAME" "$SLURM_JOB_ID"
  set -m
  (load_task "$1" && exec "${command[@]}") &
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
  record "$1.exit" "$(date +%s.%N)" "$code" "${told:-0}"
}

case $1 in
  task) run=$2; run_task "$SLURM_PROCID"; exit ;;
  beside) run=$2; load_task "$3" >/dev/null 2>&1; shift 3; exec "$@" >&3 3>&- ;;
esac

batch=$1/batches/$2
run=$1/runs/$(sed -n "$((${SLURM_ARRAY_TASK_ID:-0} + 1))p" "$batch/runs")
# Whatever happened to its submission, a run begins once.
[ -e "$run/settings" ] && mkdir "$run/began" 2>/dev/null || exit 0
. "$run/settings"
exec >>"$run/slurm.log" 2>&1
mkdir -p "$checkpoints"
# srun itself must not be told to stop: it would kill its tasks at once.
stop() { if [ "$tasks" = 1 ]; then kill -TERM $!; else scancel --signal=TERM "$SLURM_JOB_ID"; fi; }
trap 'record warned "$(date +%s)"; [ -z "$saves" ] || stop' USR1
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
