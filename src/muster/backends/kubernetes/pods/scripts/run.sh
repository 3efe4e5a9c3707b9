# Process 1 of the main container. It makes a command end as it would under a local supervisor.
[ ! -e /muster/secrets/variables ] || . /muster/secrets/variables
# Where the processes of others are in sight, `kill -1` would hit them.
[ $$ = 1 ] || exec "$@" 2>&1
bb() { /muster/busybox "$@"; }
refuse() { echo "muster: $2"; echo "muster-refused: $2" >/dev/termination-log; exit "$1"; }
: >/muster/state/supervised
export MUSTER_STARTED_AT="$(bb date +%s)"
# A server stops the task on time, so this acts only if none runs. The limit may change or go.
[ ! -e /muster/timeout/seconds ] || (
  clock() { read -r _now _rest </proc/uptime; _now=${_now%.*}; }
  clock; _began=$_now
  until clock; _limit=$(bb cat /muster/timeout/seconds); [ $((_now - _began)) -ge "$_limit" ]; do
    bb sleep 2
  done
  : >/muster/state/timed-out
  : >/muster/state/stopping
  kill -TERM -1
  bb sleep "$(bb cat /muster/grace)"
  kill -KILL -1
) >/dev/null 2>&1 &
[ ! -e /muster/stage ] || { . /muster/stage; before; }
case $1 in
  */*) _program=$1 ;;
  *) _program=$(bb which -- "$1") ;;
esac
[ -e "$_program" ] || refuse 127 "command not found: '$1'"
[ -x "$_program" ] && [ -f "$_program" ] || refuse 126 "cannot run '$1'; is it executable?"
shift
# Only a pod with GPUs has a check.
broken() { echo "muster: $1"; echo "muster-broken: $1" >/dev/termination-log; }
gpu_fault() {
  _smi=$(PATH=$PATH:/usr/local/nvidia/bin bb which nvidia-smi) || return
  case $(bb timeout 20 "$_smi" --query-gpu=ecc.errors.uncorrected.volatile.total \
    --format=csv,noheader 2>&1 | bb sed 's/^[1-9][0-9]*$/ECC-errors/') in
    *ECC-errors*) broken 'a GPU has uncorrectable ECC errors' ;;
    *'GPU is lost'* | *'Unable to determine the device handle'*) broken 'a GPU has fallen off the bus' ;;
    *) false ;;
  esac
}
if [ "$MUSTER_NODE_CHECK" ]; then
  gpu_fault && exit 1
  _said=$(bb timeout 600 /muster/busybox sh -c "$MUSTER_NODE_CHECK" 2>&1 </dev/null) || [ -e /muster/state/stopping ] ||
    { broken "its check failed: $(echo "$_said" | bb tail -n 3)"; exit 1; }
fi
# This shell's own remarks, such as "Terminated", are no part of the task's output.
exec 2>/dev/null
: >/muster/state/running
[ ! -e /muster/state/stopping ] && (exec "$_program" "$@" 2>&1 8>&- 9<&-)
_status=$?
: >/muster/state/exited
if [ -e /muster/state/stopping ]; then
  echo muster-interrupted >/dev/termination-log
  while kill -0 -1; do bb sleep 0.1; done
else
  [ $_status = 0 ] || [ -z "$MUSTER_NODE_CHECK" ] || gpu_fault
  # Muster's own helpers are all busybox. The likes of `tee` get a moment to end by themselves.
  left() {
    for _process in /proc/[0-9]*; do
      _exe=$(bb readlink $_process/exe) && [ "$_exe" != /muster/busybox ] && bb cat $_process/comm
    done
  }
  [ $_status != 0 ] || [ -z "$(left)" ] || { bb sleep 0.3; _left=$(left); }
  [ -z "$_left" ] || printf 'muster-left: %s' "$_left" >/dev/termination-log
  kill -TERM -1
  _ticks=$(($(bb cat /muster/grace) * 10))
  while kill -0 -1 && [ $((_ticks -= 1)) -ge 0 ]; do bb sleep 0.1; done
fi
[ ! -e /muster/stage ] || after
[ ! -e /muster/state/timed-out ] || echo muster-interrupted: timeout >/dev/termination-log
# Some runtimes drop the output that they have not read by the time that a container ends.
bb sleep 0.2
exit $_status
