"""The shell that a framework's script runs in. It needs `/bin/sh`, and nothing of Muster's.

A script has the command as `"$@"`, and:

- `$MUSTER_FOLDER`, a private directory that ends with the task;
- `$MUSTER_PEER_KEY`, a secret that only the job's tasks know;
- `beside WHAT COMMAND...`, which starts a server whose end is the task's end too;
- `share NAME...`, which gives these exported variables to `muster exec` too;
- `await WHAT COMMAND...`, which repeats a check until it passes or the start timeout is over.
"""

from __future__ import annotations

import hmac
import shlex
from collections.abc import Sequence

from muster.model.job.pod import OWN_DIRECTORY, PEER_TIMEOUT_IN_PODS
from muster.model.state.job import Attempt, Job

# Shorter than the lifecycle's start timeout, which would restart the gang again and again.
_START_TIMEOUT = 240

# The trap keeps this shell waiting while the command, which gets its own SIGTERM, saves its work.
# Its own messages, such as "Terminated", are no part of the task's output.
_WITH_DIRECTORY = """\
mkdir -m 700 "$MUSTER_FOLDER" || exit
trap : TERM
exec 3>&2 2>/dev/null
(exec /bin/sh -c "$0" muster "$@" 2>&3 3>&-)
status=$?
[ ! -s "$MUSTER_FOLDER/timer" ] || kill "$(cat "$MUSTER_FOLDER/timer")"
[ ! -s "$MUSTER_FOLDER/status" ] || read -r status <"$MUSTER_FOLDER/status"
rm -rf "$MUSTER_FOLDER"
exit $status"""

_FUNCTIONS = """\
listens() {
  if [ -x /muster/busybox ]; then /muster/busybox nc -w 3 "$1" "$2" -e /bin/sh -c :
  else bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2"
  fi
}
give_up() {
  echo "muster: $1" >&2
  [ ! -f /dev/termination-log ] || echo "$1" >/dev/termination-log
  exit "${2:-1}"
}
need() { command -v "$1" >/dev/null || give_up "command not found: '$1'; $2" 127; }
beside() {
  (
    what=$1; shift
    "$@" >"$MUSTER_FOLDER/server.log" 2>&1
    status=$?
    tail -n 30 "$MUSTER_FOLDER/server.log"
    (give_up "$what ended with code $status")
    echo $((status ? status : 1)) >"$MUSTER_FOLDER/status"
    kill -KILL $$
  ) &
}
share() {
  for _name; do export -p | grep -E "^(export|declare -x) $_name="; done >>"$MUSTER_FOLDER/shared"
}
await() {
  _what=$1 _timeout=$MUSTER_START_TIMEOUT; shift
  [ "$_timeout" -ge 0 ] 2>/dev/null || give_up "MUSTER_START_TIMEOUT must be whole seconds" 78
  : "${_deadline:=$(($(date +%s) + _timeout))}"
  until _said=$("$@" 2>&1); do
    if [ "$(date +%s)" -ge "$_deadline" ]; then
      _said=$(printf %s "$_said" | tail -n 1)
      give_up "$_what did not come up within ${_timeout}s${_said:+: $_said}"
    fi
    sleep 0.2
  done
}
"""


def around(script: str, argv: tuple[str, ...]) -> tuple[str, ...]:
    """The command's words stay arguments throughout, so that no shell reads them."""
    return ("/bin/sh", "-c", _WITH_DIRECTORY, _FUNCTIONS + script, *argv)


def joining(argv: Sequence[str]) -> tuple[str, ...]:
    """For a command beside a task, which should find the job's cluster as the task does."""
    shared = '"$MUSTER_FOLDER/shared"'
    return ("/bin/sh", "-c", f'[ ! -r {shared} ] || . {shared}; exec "$@"', "muster", *argv)


def variables(job: Job, task: Attempt) -> dict[str, str]:
    timeout = PEER_TIMEOUT_IN_PODS if task.capabilities.needs_image else _START_TIMEOUT
    return {
        "MUSTER_FOLDER": directory_of(job, task),
        "MUSTER_PEER_KEY": job.peer_key,
        "MUSTER_START_TIMEOUT": str(timeout),
    }


def directory_of(job: Job, task: Attempt) -> str:
    if task.capabilities.needs_image:
        return f"{OWN_DIRECTORY}/state/task"
    # Short enough to hold Unix sockets, and no other account can guess it and get there first.
    digest = hmac.digest(job.peer_key.encode(), task.name.encode(), "sha256")
    return f"/tmp/muster-{digest.hex()[:12]}"


def line(*arguments: object) -> str:
    return shlex.join(map(str, arguments)) + "\n"


def write(name: str, text: str) -> str:
    """The lines that put a file in the task's directory."""
    return f"cat >\"$MUSTER_FOLDER/{name}\" <<'END_OF_FILE'\n{text.rstrip()}\nEND_OF_FILE\n"


def await_port(what: str, task: Attempt, port: str) -> str:
    return line("await", what, "listens", task.host, task.ports[port])
