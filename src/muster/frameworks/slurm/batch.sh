# Runs "$@" as Slurm runs a batch script.
SLURM_JOB_UID=$(id -u) SLURM_JOB_GID=$(id -g) SLURM_SUBMIT_HOST=$(uname -n)
export SLURM_JOB_UID SLURM_JOB_GID SLURM_SUBMIT_HOST SLURM_SUBMIT_DIR="$PWD" TMPDIR="${TMPDIR:-/tmp}"
[ -z "$_directory" ] || cd "$_directory" || exit

# Makes a pipe that goes to a file, and to Muster's log as well.
copying() {
  mkdir -p -- "$(dirname -- "$1")" && mkfifo "$MUSTER_FOLDER/$2" || exit
  if [ "$SLURM_OPEN_MODE" = a ]; then true >>"$1"; else true >"$1"; fi || exit
  (trap '' TERM; exec tee -a -- "$1" <"$MUSTER_FOLDER/$2") &
}
[ "$_error" != "$_output" ] || _error=
case $_output in /dev/*) _output= ;; esac
case $_error in /dev/*) _error= ;; esac
[ -z "$_output" ] || copying "$_output" output
[ -z "$_error" ] || copying "$_error" error
[ -z "$_output" ] || exec >"$MUSTER_FOLDER/output" 2>&1
[ -z "$_error" ] || exec 2>"$MUSTER_FOLDER/error"
[ -z "$_input" ] || exec <"$_input"

if [ "$_signal" ]; then
  [ "$_to_shell" ] || export MUSTER_SIGNALS_STEPS=1
  (
    trap 'kill $!; exit' TERM
    sleep "$_after" &
    wait $! || exit
    if [ "$_to_shell" ]; then _pids=$(cat "$MUSTER_FOLDER/script.pid"); else _pids=$(ls "$MUSTER_FOLDER/steps"); fi
    kill "-$_signal" $_pids
  ) >/dev/null 2>&1 &
  _timer=$!
fi

# This shell waits for the script, which gets its own SIGTERM. Its remarks are no part of the output.
trap : TERM
exec 4>&2 2>/dev/null
(exec /bin/sh -c 'echo $$ >"$MUSTER_FOLDER/script.pid"; export SLURM_TASK_PID=$$; exec "$@"' sbatch "$@" 2>&4 4>&-)
_status=$?
[ -z "$_timer" ] || kill "$_timer"
if [ $_status = "${MUSTER_REQUEUE_CODE:-none}" ]; then
  echo "muster: the script exited with $_status, which would requeue it, so it ends with 1" >&4
  _status=1
fi
exit $_status
