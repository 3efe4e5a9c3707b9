# Process 1 of a task's container. It makes a command end as it would outside one.
# Arguments: the task's work directory, its umask, the grace period in tenths of a second, the command.
_work=$1 _ticks=$3
umask "$2"
shift 3
: >"$_work/began"
refuse() { echo "muster: $2"; echo "muster-refused: $2" >"$_work/cause"; exit "$1"; }
command -v "$1" >/dev/null || [ -e "$1" ] || refuse 127 "command not found: '$1'"
case $1 in */*) [ -x "$1" ] && [ -f "$1" ] || refuse 126 "cannot run '$1'; is it executable?" ;; esac
# Where the processes of others are in sight, `kill -1` would hit them.
[ $$ = 1 ] || exec "$@" 2>&1
# This shell's own messages, such as "Terminated", are no part of the task's output.
exec 2>/dev/null
_stopping=
trap '_stopping=1; kill -s TERM -- -1' TERM
(exec "$@" 2>&1) &
_main=$!
wait $_main
_status=$?
if [ "$_stopping" ]; then
  wait $_main  # the trap cut the first wait short
  _status=$?
else
  kill -s TERM -- -1
fi
while kill -s 0 -- -1 && [ $((_ticks -= 1)) -ge 0 ]; do sleep 0.1; done
exit $_status
