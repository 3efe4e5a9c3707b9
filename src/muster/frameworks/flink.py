"""Flink: a session cluster for the job alone. The command runs beside its JobManager."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Gang, address, bind_address, whole_cpus
from muster.frameworks.lead_and_workers import LeadAndWorkers
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB

_RPC, _REST = "flink", "ui"
_PROCESS_SHARE = 0.9  # of a worker's memory; the rest is for Python functions and scripts

_FIND_FLINK = """\
: "${FLINK_HOME:=$(python3 -c 'import importlib.util as u
print(u.find_spec("pyflink").submodule_search_locations[0])' 2>/dev/null || echo /opt/flink)}"
export FLINK_HOME PATH="$PATH:$FLINK_HOME/bin"
need flink 'install Flink where the tasks run, or set FLINK_HOME'
own=${FLINK_CONF_DIR:-$FLINK_HOME/conf}
export FLINK_CONF_DIR="$MUSTER_FOLDER/conf" FLINK_LOG_DIR="$MUSTER_FOLDER"
export FLINK_PID_DIR="$MUSTER_FOLDER"
share PATH FLINK_HOME FLINK_CONF_DIR FLINK_LOG_DIR
cp -RL "$own" "$FLINK_CONF_DIR" && chmod -R u+w "$FLINK_CONF_DIR" || exit
"""
# Whoever reaches its REST or RPC port can run code, and mutual TLS is the only lock that Flink has.
_TLS = """\
if [ -n "$MUSTER_LINK_KEYSTORE" ]; then
  printf %s "$MUSTER_LINK_KEYSTORE" | base64 -d >"$MUSTER_FOLDER/job.p12" || exit
  for part in internal rest; do
    echo "security.ssl.$part.enabled: true"
    echo "security.ssl.$part.key-password: '$MUSTER_LINK_SECRET'"
    for store in keystore truststore; do
      echo "security.ssl.$part.$store: $MUSTER_FOLDER/job.p12"
      echo "security.ssl.$part.$store-password: '$MUSTER_LINK_SECRET'"
    done
  done
  echo "security.ssl.rest.authentication-enabled: true"
  echo "security.ssl.verify-hostname: false"
  echo "security.ssl.algorithms: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
fi >>"$MUSTER_FOLDER/settings"
"""
# Netty checks host names whatever Flink's settings say, and the job's one certificate has none.
_NETTY = "org.apache.flink.shaded.netty4.io.netty"
_ANY_HOST = f"-D{_NETTY}.handler.ssl.defaultEndpointVerificationAlgorithm=NONE"
_QUIET = ("env", f"JVM_ARGS=-Dconsole.log.level=WARN {_ANY_HOST}")


class Flink(LeadAndWorkers):
    lead = "jobmanager"
    lead_ports = (_RPC,)
    page, page_app = _REST, "flink"

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        if task.role != self.lead:
            return {}
        # Without this, `python job.py` would start a small cluster of its own.
        # The scheme of `-m` overrides what the settings say of TLS.
        is_locked = any(link.app == "flink" for link in gang.job.spec.links.values())
        return {"SUBMIT_ARGS": f"remote -m {'https://' * is_locked}{address(task, _REST)}"}

    def lead_script(self, gang: Gang, task: Attempt) -> str:
        workers = [role for role in gang.job.spec.roles.values() if not role.command]
        settings: dict[str, object] = {
            "jobmanager.bind-host": bind_address(task),
            "rest.bind-address": bind_address(task),
            "parallelism.default": sum(whole_cpus(role) * role.replicas.max for role in workers),
            "web.submit.enable": "false",
        }
        if any(role.replicas.elastic for role in workers):
            settings["jobmanager.scheduler"] = "adaptive"
        return (
            _configure(gang, task, task, settings)
            + scripts.line("beside", "the JobManager", "jobmanager.sh", "start-foreground")
            + scripts.await_port("the JobManager", task, _REST)
            + 'exec "$@"'
        )

    def worker_script(self, gang: Gang, task: Attempt) -> str:
        role = gang.role(task)
        settings: dict[str, object] = {
            "taskmanager.host": task.host,
            "taskmanager.bind-host": bind_address(task),
            "taskmanager.numberOfTaskSlots": whole_cpus(role),
            "taskmanager.resource-id": f"{task.task}.{task.number}",
        }
        if memory := role.resources.get(MEMORY):
            size = int(memory * _PROCESS_SHARE) // MIB
            settings["taskmanager.memory.process.size"] = f"{size}m"
        manager = self.lead_of(gang)
        return (
            _configure(gang, task, manager, settings)
            + scripts.await_port("the JobManager", manager, _REST)
            + scripts.line("exec", *_QUIET, "taskmanager.sh", "start-foreground")
        )


def _configure(gang: Gang, task: Attempt, manager: Attempt, own: Mapping[str, object]) -> str:
    """The user's settings, then Muster's. A key may not appear twice in the same spelling."""
    settings = {
        "jobmanager.rpc.address": manager.host,
        "jobmanager.rpc.port": manager.ports[_RPC],
        "rest.address": manager.host,
        "rest.port": manager.ports[_REST],
        "io.tmp.dirs": scripts.directory_of(gang.job, task),
        **own,
    }
    replaced = "|".join([*settings, r"security\.ssl\..*"])
    return (
        _FIND_FLINK
        + scripts.write("settings", "\n".join(f"{key}: {each}" for key, each in settings.items()))
        + _TLS
        + f"grep -Ev '^({replaced}):' \"$own/config.yaml\" |\n"
        + '  cat - "$MUSTER_FOLDER/settings" >"$FLINK_CONF_DIR/config.yaml"\n'
    )
