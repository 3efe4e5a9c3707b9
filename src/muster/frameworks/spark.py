"""Spark: a standalone cluster for the job alone, and a history server over all jobs' event logs."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

from muster.frameworks import celeborn, scripts
from muster.frameworks.base import Framework, Gang, address, bind_address, whole_cpus, with_defaults
from muster.frameworks.lead_and_workers import LeadAndWorkers, with_page
from muster.frameworks.spark_demand import WORKER_PORT, follows_demand
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.resources import GPU, MEMORY
from muster.model.state.job import Attempt
from muster.model.units import MIB, MILLI, format_bytes

_MASTER, _MASTER_UI, _UI, _HISTORY = "spark-master", "spark-master-ui", "ui", "history"
_DAEMON = ("env", "SPARK_DAEMON_MEMORY=256m", "spark-class")
_DAEMON_MEMORY = 384 * MIB
_HEAP_SHARE = 0.7  # the rest is for the JVM itself and for Python
_MIN_MEMORY = 1152 * MIB  # Spark refuses a heap below 450Mi

# Settings go in a copy of the user's conf directory, which every way of starting Spark reads.
_FIND_SPARK = """\
PATH=$PATH:${SPARK_HOME:-/opt/spark}/bin
need spark-class 'install Spark where the tasks run, or set SPARK_HOME'
own=${SPARK_CONF_DIR:-${SPARK_HOME:-/opt/spark}/conf}
export SPARK_CONF_DIR="$MUSTER_FOLDER/conf"
export PATH
share PATH SPARK_CONF_DIR
mkdir "$SPARK_CONF_DIR"
[ ! -d "$own" ] || { cp -RL "$own/." "$SPARK_CONF_DIR" && chmod -R u+w "$SPARK_CONF_DIR"; }
put() { printf '\\n%s %s' "$1" "$2" >>"$SPARK_CONF_DIR/spark-defaults.conf"; }
suggest() { grep -qs "^$1[[:space:]=:]" "$SPARK_CONF_DIR/spark-defaults.conf" || put "$@"; }
"""
# A master or a worker does little, so it starts best with the plain compiler and collector.
_LEAN_DAEMON = (
    'export SPARK_DAEMON_JAVA_OPTS="${SPARK_DAEMON_JAVA_OPTS-'
    '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC}"\n'
)
# Unless the user says how to log, a worker's log would bury the driver's output.
_QUIET_WORKER = scripts.write(
    "quiet.properties",
    """\
rootLogger.level = error
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
""",
) + (
    '[ -e "$SPARK_CONF_DIR/log4j2.properties" ] || SPARK_DAEMON_JAVA_OPTS='
    '"-Dlog4j2.configurationFile=$MUSTER_FOLDER/quiet.properties $SPARK_DAEMON_JAVA_OPTS"\n'
)
# In the server's home, which the task's variables may not name and its account may not write to.
_LOCAL_EVENTS = """\
logs=${MUSTER_CHECKPOINT_DIR%/jobs/*}/spark-events
[ -n "$SPARK_EVENTS" ] || ! mkdir -p "$logs" 2>/dev/null || [ ! -w "$logs" ] || SPARK_EVENTS=$logs
"""
_MAKE_EVENTS = 'case $SPARK_EVENTS in /*) mkdir -p "$SPARK_EVENTS" || exit ;; esac\n'
_AUTHENTICATE = 'put spark.authenticate true\nput spark.authenticate.secret "$MUSTER_PEER_KEY"\n'
# Spark's pages show logs and settings, and stop jobs. It has no filter for them that needs no
# library, but it has a Java compiler.
_GUARD_PAGES = (
    scripts.write(
        "MusterFilter.txt",
        """\
import jakarta.servlet.*;
import jakarta.servlet.http.*;
public class MusterFilter implements Filter {
  public void init(FilterConfig config) {}
  public void destroy() {}
  public void doFilter(ServletRequest request, ServletResponse response, FilterChain chain)
      throws java.io.IOException, ServletException {
    String given = "" + ((HttpServletRequest) request).getHeader("Muster-Link-Secret");
    byte[] secret = System.getenv("MUSTER_LINK_SECRET").getBytes();
    if (java.security.MessageDigest.isEqual(given.getBytes(), secret)) {
      chain.doFilter(request, response);
    } else {
      ((HttpServletResponse) response).sendError(403, "open this with `muster open`");
    }
  }
}""",
    )
    + """\
jars=${SPARK_HOME:-$(dirname "$(command -v spark-class)")/..}/jars
[ -d "$jars" ] || jars=$(find_spark_home.py 2>/dev/null)/jars
mkdir "$MUSTER_FOLDER/filter"
for package in jakarta javax none; do
  [ -d "$jars" ] || break # then Spark does not start, and says what it misses
  [ $package != none ] || give_up "cannot guard Spark's pages: $said"
  sed s/jakarta/$package/ "$MUSTER_FOLDER/MusterFilter.txt" >"$MUSTER_FOLDER/MusterFilter.java"
  said=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -XX:TieredStopAtLevel=1 -cp "$jars/*" \\
    org.codehaus.commons.compiler.samples.CompilerDemo -d "$MUSTER_FOLDER/filter" \\
    -classpath "$(printf %s: "$jars"/*servlet*.jar)" "$MUSTER_FOLDER/MusterFilter.java" 2>&1) &&
    break
done
printf '\\nSPARK_DIST_CLASSPATH="%s${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}"\\n' \\
  "$MUSTER_FOLDER/filter" >>"$SPARK_CONF_DIR/spark-env.sh"
suggest spark.ui.filters MusterFilter
"""
)
_SET_UP_DAEMON = _FIND_SPARK + _AUTHENTICATE + _GUARD_PAGES + _LEAN_DAEMON
_LOG_EVENTS = """\
if [ -n "$SPARK_EVENTS" ]; then
  put spark.eventLog.enabled true
  put spark.eventLog.dir "$SPARK_EVENTS"
fi
"""
_SERVE_HISTORY = """\
[ -n "$SPARK_EVENTS" ] || give_up "set SPARK_EVENTS to the directory or URL of the event logs" 78
put spark.history.fs.logDirectory "$SPARK_EVENTS"
put spark.history.ui.port "$MUSTER_PORT_HISTORY"
exec spark-class org.apache.spark.deploy.history.HistoryServer
"""


class Spark(LeadAndWorkers):
    lead = "driver"
    lead_ports = (_MASTER, _MASTER_UI)
    page = _UI

    def prepare(self, spec: JobSpec) -> JobSpec:
        spec = super().prepare(spec)
        for name, role in spec.roles.items():
            if not role.command and role.resources.get(MEMORY, _MIN_MEMORY) < _MIN_MEMORY:
                message = f"a Spark worker needs at least {format_bytes(_MIN_MEMORY)}"
                raise InvalidInput.at(("roles", name, "resources", MEMORY), message)
        return spec

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        is_worker = follows_demand(spec) and not spec.roles[role].command
        return (WORKER_PORT,) if is_worker else super().ports(spec, role, index)

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        return _own_address(task) | (celeborn.own_address(task) if gang.job.spec.shuffle else {})

    def lead_script(self, gang: Gang, task: Attempt) -> str:
        workers = [role for role in gang.job.spec.roles.values() if not role.command]
        settings = {
            "spark.master": f"spark://{address(task, _MASTER)}",
            "spark.master.rest.enabled": "false",  # it would run anyone's code, with no key
            "spark.deploy.maxExecutorRetries": -1,  # preemption is no fault of the application
            "spark.driver.host": task.host,
            "spark.ui.port": task.ports[_UI],
        }
        if heaps := list(filter(None, map(_heap, workers))):
            settings["spark.executor.memory"] = f"{min(heaps)}m"
        if gpus := min(map(_gpus, workers), default=0):
            settings["spark.executor.resource.gpu.amount"] = gpus
        if memory := gang.role(task).resources.get(MEMORY):
            settings["spark.driver.memory"] = f"{_heap_within(max(memory, _MIN_MEMORY))}m"
        if shuffle := gang.job.spec.shuffle:
            settings |= celeborn.spark_settings(gang.job.spec)
        usual: dict[str, object] = {}
        if follows_demand(gang.job.spec):
            usual["spark.executor.cores"] = min(map(_cores, workers), key=_as_number)
            usual["spark.dynamicAllocation.enabled"] = "true"
            usual["spark.dynamicAllocation.shuffleTracking.enabled"] = "true"
            usual["spark.dynamicAllocation.shuffleTracking.timeout"] = "60s"
        master = [*_DAEMON, "org.apache.spark.deploy.master.Master", "--host", task.host]
        ports = ["--port", task.ports[_MASTER], "--webui-port", task.ports[_MASTER_UI]]
        return (
            _SET_UP_DAEMON
            + celeborn.ADD_CLIENT * bool(shuffle)
            + _find_events(task)
            + _LOG_EVENTS
            + "".join(scripts.line("put", *setting) for setting in settings.items())
            + "".join(scripts.line("suggest", *setting) for setting in usual.items())
            + scripts.line("beside", "the Spark master", *master, *ports)
            + _await_master(task)
            + 'exec "$@"'
        )

    def worker_script(self, gang: Gang, task: Attempt) -> str:
        driver, role = self.lead_of(gang), gang.role(task)
        worker = [*_DAEMON, "org.apache.spark.deploy.worker.Worker", "--host", task.host]
        worker += ["--webui-port", "0", "--cores", _cores(role)]
        worker += ["--port", str(task.ports.get(WORKER_PORT, 0))]
        worker += ["--work-dir", f"{scripts.directory_of(gang.job, task)}/work"]
        if (heap := _heap(role)) and "SPARK_WORKER_MEMORY" not in role.env:
            worker += ["--memory", f"{heap}m"]
        return (
            _SET_UP_DAEMON
            + scripts.line("put", "spark.master", f"spark://{address(driver, _MASTER)}")
            + celeborn.ADD_CLIENT * bool(gang.job.spec.shuffle)
            + _offer_gpus(len(task.devices))
            + _QUIET_WORKER
            + 'export SPARK_LOCAL_DIRS="${SPARK_LOCAL_DIRS:-$MUSTER_FOLDER}"\n'
            + _await_master(driver)
            + scripts.line("exec", *worker, f"spark://{address(driver, _MASTER)}")
        )


class SparkHistory(Framework):
    def prepare(self, spec: JobSpec) -> JobSpec:
        if spec.max_tasks > 1 or any(role.command for role in spec.roles.values()):
            message = "a history server is one task that Muster starts; give no command or replicas"
            raise InvalidInput.at(("framework",), message)
        return with_page(with_defaults(spec, preemptible=False), next(iter(spec.roles)), _HISTORY)

    def has_command_for(self, role: str) -> bool:
        return True

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        return _own_address(task)

    def script(self, gang: Gang, task: Attempt) -> str:
        return _FIND_SPARK + _GUARD_PAGES + _find_events(task) + _SERVE_HISTORY


def _own_address(task: Attempt) -> dict[str, str]:
    return {"SPARK_LOCAL_IP": bind_address(task), "SPARK_LOCAL_HOSTNAME": task.host}


def _find_events(task: Attempt) -> str:
    """Pods share no directory, unless someone names one."""
    return _LOCAL_EVENTS + _MAKE_EVENTS if task.capabilities.shares_directory else _MAKE_EVENTS


def _cores(role: ResolvedRole) -> str:
    return role.env.get("SPARK_WORKER_CORES", str(whole_cpus(role)))


def _as_number(cores: str) -> int:
    return int(cores) if cores.isdecimal() else 0


def _gpus(role: ResolvedRole) -> int:
    wanted: int = role.resources.get(GPU, 0)
    return math.ceil(wanted / MILLI)


def _offer_gpus(count: int) -> str:
    """The addresses count from 0, as CUDA does among the devices that the task sees."""
    if not count:
        return ""
    found = json.dumps({"name": "gpu", "addresses": [*map(str, range(count))]})
    return scripts.write("gpus", f"#!/bin/sh\necho '{found}'") + (
        'chmod +x "$MUSTER_FOLDER/gpus"\n'
        f"put spark.worker.resource.gpu.amount {count}\n"
        'put spark.worker.resource.gpu.discoveryScript "$MUSTER_FOLDER/gpus"\n'
    )


def _await_master(driver: Attempt) -> str:
    return scripts.await_port("the Spark master", driver, _MASTER)


def _heap(role: ResolvedRole) -> int | None:
    memory = role.resources.get(MEMORY)
    return _heap_within(memory) if memory else None


def _heap_within(memory: int) -> int:
    """In MiB."""
    return int((memory - _DAEMON_MEMORY) * _HEAP_SHARE) // MIB
