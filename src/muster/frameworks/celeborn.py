"""Apache Celeborn: a service that keeps Spark's shuffle data, so that it outlives executors."""

from __future__ import annotations

from muster.frameworks import scripts
from muster.frameworks.base import Framework, Gang, bind_address
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB

NAME = "celeborn"
AUTHENTICATES = "MUSTER_SHUFFLE_AUTH"  # set in a Spark job whose Celeborn is a service of Muster's
_MASTER, _INTERNAL, _PAGES = "master", "internal", ("master-http", "worker-http")
_SERVERS = "org.apache.celeborn.service.deploy"
_MASTER_HEAP, _JVMS = 384 * MIB, 640 * MIB  # the second is what both take beside their heaps
_MIN_MEMORY = 2048 * MIB
_OPENED = ("java.lang", "java.lang.reflect", "java.io", "java.net", "java.nio", "java.util")
_JAVA = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-Dio.netty.tryReflectionSetAccessible=true",
    *(
        f"--add-opens=java.base/{p}=ALL-UNNAMED"
        for p in (*_OPENED, "jdk.internal.misc", "sun.nio.ch")
    ),
)
# A worker's ports for data listen on every address. With these, a client needs its own key.
_AUTHENTICATION = ("celeborn.auth.enabled", "celeborn.internal.port.enabled")
# The user's own settings come last, and so win.
_SET_UP = """\
export CELEBORN_HOME="${CELEBORN_HOME:-/opt/celeborn}"
[ -d "$CELEBORN_HOME/master-jars" ] ||
  give_up "Celeborn is not in $CELEBORN_HOME; install it, or set CELEBORN_HOME" 127
conf=${CELEBORN_CONF_DIR:-$CELEBORN_HOME/conf}
echo "celeborn.worker.storage.dirs $MUSTER_FOLDER" >>"$MUSTER_FOLDER/settings"
cat "$conf/celeborn-defaults.conf" >>"$MUSTER_FOLDER/settings" 2>/dev/null
server() {
  jars=$1; shift
  "${JAVA_HOME:+$JAVA_HOME/bin/}java" -cp "$conf:$CELEBORN_HOME/$jars/*" "$@" \\
    --properties-file "$MUSTER_FOLDER/settings"
}
"""
# For Spark's daemons and its driver alike. Executors get the class path from their worker.
ADD_CLIENT = """\
client=$(ls "${CELEBORN_HOME:-/opt/celeborn}"/spark/*.jar "$jars"/celeborn-client-spark*.jar \\
  2>/dev/null | head -n 1)
[ -n "$client" ] ||
  give_up "Celeborn's client is missing; put it among Spark's jars, or set CELEBORN_HOME" 127
printf '\\nSPARK_DIST_CLASSPATH="$SPARK_DIST_CLASSPATH:%s"\\n' "$client" \\
  >>"$SPARK_CONF_DIR/spark-env.sh"
"""


def own_address(task: Attempt) -> dict[str, str]:
    """On a machine that tasks share it would choose an outer address, also within Spark."""
    names = () if task.capabilities.own_network else ("HOSTNAME", "IP")
    return {f"CELEBORN_LOCAL_{name}": task.host for name in names}


def spark_settings(spec: ResolvedJob) -> dict[str, str]:
    plugins = "org.apache.spark.shuffle.celeborn"
    secure = {f"spark.{name}": "true" for name in _AUTHENTICATION if AUTHENTICATES in spec.env}
    return secure | {
        "spark.celeborn.master.endpoints": str(spec.shuffle),
        "spark.shuffle.manager": f"{plugins}.SparkShuffleManager",
        "spark.shuffle.sort.io.plugin.class": f"{plugins}.CelebornShuffleDataIO",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.adaptive.localShuffleReader.enabled": "false",
        "spark.dynamicAllocation.shuffleTracking.enabled": "false",
    }


class Celeborn(Framework):
    """One task, with a master and a worker."""

    def prepare(self, spec: JobSpec) -> JobSpec:
        if spec.max_tasks > 1 or any(role.command for role in spec.roles.values()):
            message = "Celeborn is one task that Muster starts; give no command or replicas"
            raise InvalidInput.at(("framework",), message)
        fields, [(name, role)] = spec.dump(), spec.roles.items()
        if role.resources.get(MEMORY, _MIN_MEMORY) < _MIN_MEMORY:
            raise InvalidInput.at(
                ("roles", name, "resources", MEMORY), "Celeborn needs 2Gi or more"
            )
        written = fields.setdefault("roles", {}).setdefault(name, {})
        written.setdefault("ports", {}).setdefault(_MASTER, 0)
        written["service"] = {"port": _MASTER, "protocol": "tcp"} | written.get("service", {})
        return JobSpec.parse(fields)

    def has_command_for(self, role: str) -> bool:
        return True

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return _INTERNAL, *_PAGES

    def variables(self, gang: Gang, task: Attempt) -> dict[str, str]:
        return own_address(task)

    def script(self, gang: Gang, task: Attempt) -> str:
        is_own, ports = task.capabilities.own_network, task.ports
        settings = {
            "celeborn.master.endpoints": f"{task.host}:{ports[_MASTER]}",
            "celeborn.network.bind.wildcardAddress": str(is_own).lower(),
            "celeborn.master.internal.endpoints": f"{task.host}:{ports[_INTERNAL]}",
            "celeborn.master.internal.port": ports[_INTERNAL],
            "celeborn.port.maxRetries": 1,
            **dict.fromkeys(_AUTHENTICATION, "true"),
        }
        for kind, page in zip(("master", "worker"), _PAGES, strict=True):
            settings[f"celeborn.{kind}.http.host"] = "127.0.0.1" if is_own else bind_address(task)
            settings[f"celeborn.{kind}.http.port"] = ports[page]
        left = gang.role(task).resources.get(MEMORY, _MIN_MEMORY) - _MASTER_HEAP - _JVMS
        master = ["master-jars", *_JAVA, f"-Xmx{_MASTER_HEAP}", f"{_SERVERS}.master.Master"]
        master += "--host", task.host, "--port", str(ports[_MASTER])
        worker = ["worker-jars", *_JAVA, f"-Xmx{left // 3}"]
        worker += f"-XX:MaxDirectMemorySize={left * 2 // 3}", f"{_SERVERS}.worker.Worker"
        return (
            scripts.write(
                "settings", "\n".join(f"{key} {value}" for key, value in settings.items())
            )
            + _SET_UP
            + scripts.line("beside", "Celeborn's master", "server", *master)
            + scripts.line("server", *worker, "--host", task.host)
        )
