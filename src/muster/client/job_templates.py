"""The job files of JupyterLab and TensorBoard. To the server they are ordinary jobs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from muster.model.views.jobs import JobSummary

# Kernels get Unix sockets: any account could read what they publish on a TCP port.
# An unanswered `cp -i` keeps the files that exist. With `-n`, BusyBox would copy nothing at all.
_JUPYTER = """\
command -v jupyter-lab >/dev/null || {
  echo "JupyterLab is missing; pip install jupyterlab, or give an image that has it"; exit 127
}
if [ -e /muster/run ] || [ -n "$MUSTER_CODE_COPY" ]; then  # a container's own disk ends with it
  root=${JUPYTER_ROOT_DIR:-$MUSTER_CHECKPOINT_DIR}
  for from in "$EARLIER_NOTEBOOK" "${MUSTER_CODE_COPY:-/muster/code}"; do
    [ -z "$from" ] || [ -n "$JUPYTER_ROOT_DIR" ] || cp -Ri "$from/." "$root" </dev/null
  done 2>&1 | sed "s/cp: overwrite [^?]*? //g"
  cd "$root" || exit
fi
export JUPYTER_TOKEN="$MUSTER_LINK_SECRET" JUPYTER_RUNTIME_DIR="$(mktemp -d /tmp/lab-XXXXXX)"
trap 'rm -rf "$JUPYTER_RUNTIME_DIR"' EXIT; trap : TERM
jupyter-lab --no-browser --allow-root --ip=127.0.0.1 --port="$MUSTER_PORT_LAB" --port-retries=0 \\
  --ServerApp.allow_remote_access=True --ServerApp.trust_xheaders=True --KernelManager.transport=ipc
"""


# Each kernel runs it first.
_SPARK_SESSION = """\
export PYTHONSTARTUP="$MUSTER_FOLDER/session.py"
cat >"$PYTHONSTARTUP" <<END
from pyspark.sql import SparkSession
spark = SparkSession.builder.appName("notebook").getOrCreate()
END
"""


def notebook_job() -> dict[str, Any]:
    return {
        "name": "notebook",
        "command": _JUPYTER,
        "ports": ["lab"],
        "links": {"lab": {"path": "/lab", "app": "jupyter"}},
        "idle": "1h",
        "preemptible": False,
        "live_code": True,
    }


def spark_notebook_job(workers: Mapping[str, Any]) -> dict[str, Any]:
    """`workers` may have their `replicas` and their `resources`."""
    job = notebook_job() | {"preemptible": True}  # or it would share no worker with a second user
    driver = {"command": _SPARK_SESSION + _JUPYTER, "ports": job.pop("ports")}
    del job["command"]
    resources = {"cpu": 1, "memory": "2Gi", **workers.get("resources", {})}
    worker = {"replicas": {"min": 0, "max": 64}, **workers, "resources": resources}
    return job | {"roles": {"driver": driver, "worker": worker}}


def tensorboard_job(jobs: Sequence[JobSummary], logdir: str | None = None) -> dict[str, Any]:
    """It shows `logdir`, or the checkpoints of `jobs`, or else those of all the user's jobs."""
    program = (files("muster") / "tensorboard_task.py").read_text()
    directories = {re.sub(r"\W", "_", f"LOGS_OF_{job.name}_{job.id}"): job.id for job in jobs}
    return {
        "name": "tensorboard",
        "command": ["python3", "-c", program, *([logdir] if logdir else [])],
        "resources": {"cpu": "0.25"},
        "ports": ["board"],
        "links": ["board"],
        "live_code": True,
        "idle": "1h",
        "checkpoints_of": {} if logdir else directories or {"LOGS_OF": "*"},
    }
