"""XGBoost: each task is one worker, and the first also has the tracker."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Framework, Gang, is_first
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Attempt

# The tracker would take a probe for a worker, so a second port says that it is up.
_TRACKER, _READY = "tracker", "tracker-ready"
_TRACK = """\
import os, socket
from xgboost.tracker import RabitTracker
host = socket.gethostbyname(os.environ["DMLC_TRACKER_URI"])
workers, port = int(os.environ["DMLC_NUM_WORKER"]), int(os.environ["DMLC_TRACKER_PORT"])
tracker = RabitTracker(n_workers=workers, host_ip=host, port=port, sortby="task")
tracker.start()
ready = socket.create_server((host, int(os.environ["MUSTER_PORT_TRACKER_READY"])))
while True:
    ready.accept()[0].close()"""


class XGBoost(Framework):
    fixed_size = "an XGBoost group"

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_TRACKER, _READY) if is_first(spec, role, index) else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        first, size = gang.tasks[0], len(gang.tasks)
        return {
            "DMLC_TRACKER_URI": first.host,
            "DMLC_TRACKER_PORT": first.ports[_TRACKER],
            "DMLC_NUM_WORKER": size,
            # The tracker gives out ranks by sorting these as text.
            "DMLC_TASK_ID": str(gang.rank(task)).zfill(len(str(size - 1))),
        }

    def script(self, gang: Gang, task: Attempt) -> str:
        first, what = gang.tasks[0], "the XGBoost tracker"
        track = scripts.line("beside", what, "python3", "-c", _TRACK) if task is first else ""
        return track + scripts.await_port(what, first, _READY) + 'exec "$@"'
