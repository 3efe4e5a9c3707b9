"""Open MPI: a launcher runs `mpirun`, and the ranks run in the workers.

`mpirun`, Horovod and DeepSpeed all start remote processes with `ssh`. The launcher gets a stand-in
for it, which hands the command to a worker: by a named pipe locally, and by TCP between pods.
A request is the job's key, the command and the key again. The reply is the command's output, and
then the key with the exit code.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import ClassVar

from muster.frameworks import scripts
from muster.frameworks.base import Gang, as_shell_text
from muster.frameworks.lead_and_workers import LeadAndWorkers
from muster.model.errors import InvalidInput
from muster.model.job.dialects import MPI_SLOTS
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec, Role
from muster.model.state.job import Attempt

_PORT = "mpi"
_MAX_WORKERS = 1500  # their list must fit in one variable
# `deepspeed` is also a common argument, so it counts only where a command begins.
_HAS_LAUNCHER = re.compile(
    r"(^|[\s/;&|('\"])(mpirun|mpiexec|horovodrun)(\.\w+)?\s"
    r"|(^|[;&|(\n]|-c ')\s*(\w+=\S*\s+|env\s+|exec\s+)*(\S*/)?deepspeed\s"
)
# Open MPI would start the ranks of 127.0.0.1 in the launcher, outside their workers' limits.
_FIRST_LOCAL_HOST = IPv4Address("127.1.0.1")

_SERVE_REQUEST = """\
read -r line && [ "$line" = "$MUSTER_PEER_KEY" ] || exit
command=
while IFS= read -r line && [ "$line" != "$MUSTER_PEER_KEY" ]; do command="$command$line
"; done
/bin/sh -c "$command" </dev/null 2>&1
echo "$MUSTER_PEER_KEY $?"
"""
# Open MPI's daemon insists on finding the launcher's `ssh`, though it never uses it.
_LISTEN_IN_POD = f"""\
echo 'exit 255' >"$MUSTER_FOLDER/ssh" && chmod +x "$MUSTER_FOLDER/ssh"
exec {OWN_DIRECTORY}/busybox nc -ll -p "$MUSTER_PORT_MPI" -e /bin/sh "$MUSTER_FOLDER/answer"
"""
_LISTEN_LOCALLY = """\
export TMPDIR="$MUSTER_FOLDER"
mkfifo "$MUSTER_FOLDER/calls"
while read -r call; do
  /bin/sh "$MUSTER_FOLDER/answer" <"$call/in" >"$call/out" &
done <>"$MUSTER_FOLDER/calls"
"""
_CALL_POD = f'call() {{ {OWN_DIRECTORY}/busybox nc "$host" "$place"; }}'
_CALL_LOCALLY = """\
call() {
  [ -p "$place/calls" ] && call=$(mktemp -d "$MUSTER_FOLDER/call.XXXXXX") && cat >"$call/in" &&
    mkfifo "$call/out" && echo "$call" >"$place/calls" && cat "$call/out"
}"""
_SSH = """\
find_host() {
  wanted=
  while [ $# -gt 0 ]; do  # options may also follow the host, as Horovod's do
    case $1 in
      -[BbcDEeFIiJLlmOopQRSWw]) shift ;;
      -*) ;;
      *) [ -z "$wanted" ] || break; wanted=${1#*@} ;;
    esac
    shift
  done
  while read -r host _ place _; do
    [ "$host" != "$wanted" ] || break
  done <"$MUSTER_FOLDER/peers"
  [ -n "$place" ] && command=$*
}
find_host "$@" || exec "${MUSTER_REAL_SSH:?is not installed, and the host is no worker}" "$@"
printf '%s\\n' "$MUSTER_PEER_KEY" "$command" "$MUSTER_PEER_KEY" | call | {
  while IFS= read -r line; do
    case $line in
      *"$MUSTER_PEER_KEY "*) printf %s "${line%"$MUSTER_PEER_KEY "*}"; exit "${line##* }" ;;
      *) printf '%s\\n' "$line" ;;
    esac
  done
  exit 255
}
"""
_LAUNCH = """\
chmod +x "$MUSTER_FOLDER/ssh"
printf %s "$MUSTER_MPI_PEERS" >"$MUSTER_FOLDER/peers"
unset MUSTER_MPI_PEERS
while read -r host slots _ task; do
  await "$task" "$MUSTER_FOLDER/ssh" "$host" true
  echo "$host slots=$slots" >>"$MUSTER_HOSTFILE"
done <"$MUSTER_FOLDER/peers"
export MUSTER_REAL_SSH="$(command -v ssh)" PATH="$MUSTER_FOLDER:$PATH"
exec "$@"
"""


def host_of(gang: Gang, worker: Attempt) -> str:
    """The name by which the launcher knows a worker."""
    is_own = worker.capabilities.own_network
    return worker.host if is_own else str(_FIRST_LOCAL_HOST + gang.rank(worker))


class Mpi(LeadAndWorkers):
    lead = "launcher"
    lead_resources: ClassVar = {"cpu": "0.1"}
    replaces_workers = False
    fixed_size = "an MPI world"

    def lead_command(self, role: Role) -> str | tuple[str, ...] | None:
        command = role.command
        if command is None or _HAS_LAUNCHER.search(as_shell_text(command)):
            return command
        return ("mpirun", *(("/bin/sh", "-c", command) if isinstance(command, str) else command))

    def prepare(self, spec: JobSpec) -> JobSpec:
        spec = super().prepare(spec)
        if spec.max_tasks - 1 > _MAX_WORKERS:
            message = f"an MPI job may have at most {_MAX_WORKERS:,} workers; make each larger"
            raise InvalidInput.at(("roles",), message)
        return spec

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return () if spec.roles[role].command else (_PORT,)

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        if task.role != self.lead:
            return {}
        directory = scripts.directory_of(gang.job, task)
        hostfile = f"{directory}/hostfile"
        # Open MPI 4 reads the first name of each setting, and Open MPI 5 the second.
        settings = [
            ("orte_default_hostfile", "prte_default_hostfile", hostfile),
            ("plm_rsh_agent", "plm_ssh_agent", f"{directory}/ssh"),
            ("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", "1"),
            ("orte_keep_fqdn_hostnames", "prte_keep_fqdn_hostnames", "1"),
            # A daemon that detaches fails in silence, and `mpirun` then waits for ever.
            ("orte_leave_session_attached", "prte_leave_session_attached", "1"),
            ("plm_rsh_num_concurrent", "plm_ssh_num_concurrent", str(_MAX_WORKERS)),
            # Workers that share a machine would each bind their first rank to its first core.
            ("hwloc_base_binding_policy", "hwloc_default_binding_policy", "none"),
        ]
        variables = {
            "MUSTER_HOSTFILE": hostfile,
            "MUSTER_MPI_PEERS": "".join(self._peer(gang, each) for each in self.workers_of(gang)),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        if not task.capabilities.own_network:
            # Shared memory is named by host, so the segments of two workers would collide.
            # The daemons of Open MPI 5 refuse loopback, so they are left to choose.
            variables |= {
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl": "self,tcp",
                "OMPI_MCA_btl_tcp_if_include": "127.0.0.0/8",
                "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
            }
        for four, five, value in settings:
            variables |= {f"OMPI_MCA_{four}": value, f"PRTE_MCA_{five}": value}
        return variables

    def lead_script(self, gang: Gang, task: Attempt) -> str:
        call = _CALL_POD if task.capabilities.own_network else _CALL_LOCALLY
        return scripts.write("ssh", f"#!/bin/sh\n{call}\n{_SSH}") + _LAUNCH

    def worker_script(self, gang: Gang, task: Attempt) -> str:
        listen = _LISTEN_IN_POD if task.capabilities.own_network else _LISTEN_LOCALLY
        return scripts.write("answer", _SERVE_REQUEST) + listen

    def _peer(self, gang: Gang, worker: Attempt) -> str:
        """Its host, its slots, where to call it, and its name."""
        host, place = host_of(gang, worker), scripts.directory_of(gang.job, worker)
        if worker.capabilities.own_network:
            place = str(worker.ports[_PORT])
        stated = (gang.job.spec.env | gang.role(worker).env).get(MPI_SLOTS, "")
        slots = stated if stated.isdecimal() else max(len(worker.devices), 1)
        return f"{host} {slots} {place} {worker.task}\n"
