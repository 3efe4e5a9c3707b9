"""How many workers a Spark job with a range of them has a use for.

Spark's own dynamic allocation starts and ends executors. Muster adds a worker for each executor
that Spark lacks, and stops those that have none.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Attempt, Job, TaskKey

WORKER_PORT = "spark-worker"

# Run beside the driver. It prints the master's state, and then a line for each application. The
# secret goes only to ports that the master names.
_ASK = r"""
get() {
  exec 4<>"/dev/tcp/127.0.0.1/$1" || return
  printf 'GET %s HTTP/1.0\r\nMuster-Link-Secret: %s\r\n\r\n' "$2" "$MUSTER_LINK_SECRET" >&4
  tr -d ' \r\n' <&4 | sed 's/^[^{<]*//'
}
state=$(get "$MUSTER_PORT_SPARK_MASTER_UI" /json/) || exit
echo "$state"
active=${state#*'"activeapps"'}
for app in $(grep -o 'app-[0-9]*-[0-9]*' <<<"${active%%'"completedapps"'*}" | sort -u); do
  page=$(get "$MUSTER_PORT_SPARK_MASTER_UI" "/app/?appId=$app")
  [[ $page =~ :([0-9]+)/?\"\>ApplicationDetailUI ]] &&
    get "${BASH_REMATCH[1]}" /metrics/json/ | grep -o 'numberMaxNeededExecutors":{"value":[0-9]*' ||
    echo unknown
done"""
QUESTION = ("bash", "-c", _ASK)


@dataclass(frozen=True, slots=True)
class Demand:
    executors: float  # infinite if an application does not say
    busy: frozenset[tuple[str, int]]  # the addresses of the workers that have one


def follows_demand(spec: ResolvedJob) -> bool:
    is_spark = (spec.framework or "").lower() == "spark"
    return is_spark and any(r.replicas.elastic and not r.command for r in spec.roles.values())


def read(answer: str) -> Demand | None:
    state, *applications = answer.splitlines() or [""]
    try:
        workers = [each for each in json.loads(state)["workers"] if each["state"] == "ALIVE"]
        busy = frozenset((each["host"], each["port"]) for each in workers if each["coresused"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    counts = (re.search(r":([0-9]{1,9})$", line) for line in applications)
    return Demand(sum(int(count[1]) if count else math.inf for count in counts), busy)


def unwanted(job: Job, executors: float, busy: Iterable[tuple[str, int]]) -> frozenset[TaskKey]:
    """The optional workers that have no executor, and are not needed for one."""
    live = {key: attempt for key, attempt in job.attempts.items() if attempt.outcome is None}
    roles = {name: role.replicas for name, role in job.spec.roles.items() if not role.command}
    addresses = set(busy)

    def may_be_busy(attempt: Attempt) -> bool:
        port = attempt.ports.get(WORKER_PORT)  # a worker of the last release has none
        return port is None or (attempt.host, port) in addresses

    optional = [(name, i) for name, size in roles.items() for i in range(size.required, size.max)]
    free = [key for key in optional if not (key in live and may_be_busy(live[key]))]
    kept = sum(size.max for size in roles.values()) - len(free)
    free.sort(key=lambda key: (key not in live, key[1]))
    return frozenset(free[int(min(max(executors - kept, 0), len(free))) :])
