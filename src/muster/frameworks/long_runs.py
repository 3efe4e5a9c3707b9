"""What a task needs in order to carry on the work of an earlier run, as lines of its script."""

from __future__ import annotations

import json
import math
import shlex

from muster.model.job.links import RESUME_VARIABLE
from muster.model.job.recovery import TIMEOUT_EXIT_CODE
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import SubmitContext
from muster.model.state.job import Attempt, Job

# The tasks may share the directory, so one copies and the others wait.
_RESUME = f"""\
(
  cd "$MUSTER_CHECKPOINT_DIR" || exit
  [ ! -x /muster/busybox ] || cp() {{ /muster/busybox cp "$@"; }}
  until [ -e .resumed ]; do
    mkdir ".resuming-$MUSTER_ATTEMPT" 2>/dev/null || {{ sleep 0.2; continue; }}
    if [ ! -e .resumed ] && [ -d "${RESUME_VARIABLE}" ]; then
      for _entry in "${RESUME_VARIABLE}"/* "${RESUME_VARIABLE}"/.[!.]*; do
        case ${{_entry##*/}} in .resumed | .resuming-*) continue ;; esac
        [ ! -e "$_entry" ] || cp -RPp "$_entry" . || exit
      done
    fi
    : >.resumed
    rmdir .resuming-* 2>/dev/null || :
  done
) || give_up 'cannot copy the checkpoints that it resumes from'
"""

# Only processes that handle the signal get it, since it would kill the shells and launchers above
# them. Their work is then cut short, so the task's own exit code no longer counts.
_SIGNAL = f"""\
(
  : & wait  # from here on, $! is a child of its own
  trap 'kill -KILL $!; exit' TERM
  _left=$((_start + _after - $(date +%s)))
  sleep $((_left > 0 ? _left : 0)) &
  wait $! || exit
  _pids=
  [ -d /proc/self ] || _pids=$$
  for _process in /proc/[0-9]*; do
    while read -r _key _mask; do [ "$_key" != SigCgt: ] || break; done <"$_process/status" &&
      [ $((0x${{_mask#"${{_mask%????}}"}} >> (_number - 1) & 1)) = 1 ] &&
      tr '\\0' '\\n' <"$_process/environ" | grep -qxF "MUSTER_ATTEMPT_ID=$MUSTER_ATTEMPT_ID" &&
      _pids="$_pids ${{_process#/proc/}}"
  done
  [ "$_pids" ] || {{ echo "muster: no process handles SIG$_name, so none gets it" >&3; exit; }}
  echo {TIMEOUT_EXIT_CODE} >"$MUSTER_FOLDER/status"
  kill "-$_name" $_pids
) 3>&2 >/dev/null 2>&1 &
echo $! >"$MUSTER_FOLDER/timer"
"""
_ON_LINUX = {"USR1": 10, "USR2": 12}

_MLFLOW_TAG = "muster.job"
# MLflow chooses a run's id itself, so the run is found by a tag. A nested run has that tag too.
_FIND_MLFLOW_RUN = f"""\
import sys, mlflow
runs = mlflow.search_runs(
    filter_string=f"tags.`{_MLFLOW_TAG}` = '{{sys.argv[1]}}'", order_by=["start_time ASC"],
    max_results=1, search_all_experiments=True, output_format="list")
for run in runs:
    print("MLFLOW_RUN_ID=" + run.info.run_id)
"""
_CONTINUE_MLFLOW_RUN = """\
if _found=$("$(command -v python || echo python3)" -c {program} {run} 2>/dev/null); then
  _found=$(echo "$_found" | grep '^MLFLOW_RUN_ID=') && export "$_found"
else
  echo "muster: python could not ask MLflow for this job's run, so it begins another" >&2
fi
"""


def trackers_of(spec: ResolvedJob, shell: SubmitContext | None) -> tuple[str, ...]:
    """Those in which a job that expects restarts keeps one run, unless its owner sees to that."""
    if not (spec.resumes or spec.retries) or spec.dialect or spec.is_service:
        return ()
    # A job that another job submits has that one's variables in its shell.
    names = {n for n, value in shell.env.items() if "muster-" not in value} if shell else set()
    names.update(spec.env, spec.secrets, *(role.env for role in spec.roles.values()))
    has_mlflow = "MLFLOW_TRACKING_URI" in names or bool(
        shell and "MLFLOW_TRACKING_URI" in shell.env
    )
    wanted = {
        "wandb": not names & {"WANDB_RUN_ID", "WANDB_RESUME", "WANDB_RESUME_FROM"},
        "mlflow": has_mlflow and not names & {"MLFLOW_RUN_ID", "MLFLOW_RUN_CONTEXT"},
    }
    return tuple(name for name in wanted if wanted[name])


def variables(job: Job, task: Attempt) -> dict[str, str]:
    found, trackers = dict[str, str](), _trackers(job, task)
    if "wandb" in trackers:
        found |= {"WANDB_RUN_ID": _run_name(job), "WANDB_RESUME": "allow"}
    if "mlflow" in trackers:
        found["MLFLOW_RUN_CONTEXT"] = json.dumps({_MLFLOW_TAG: _run_name(job)})
    return found


def script(job: Job, task: Attempt) -> str:
    spec, lines = job.spec, ""
    if spec.signal and spec.timeout:
        name, after = spec.signal.name, math.ceil(spec.timeout - spec.signal.before)
        start = int(job.run_started_at or 0) or "${MUSTER_STARTED_AT:-$(date +%s)}"
        lines += f"_name={name} _number={_ON_LINUX[name]} _start={start} _after={after}\n{_SIGNAL}"
    if RESUME_VARIABLE in spec.checkpoints_of:
        lines += _RESUME
    if task.number > 1 and "mlflow" in _trackers(job, task):
        program = shlex.quote(_FIND_MLFLOW_RUN)
        lines += _CONTINUE_MLFLOW_RUN.format(program=program, run=_run_name(job))
    return lines


def _trackers(job: Job, task: Attempt) -> tuple[str, ...]:
    """One run has one writer."""
    return job.spec.trackers if job.spec.trackers and job.is_first(task) else ()


def _run_name(job: Job) -> str:
    """Another installation may have a job with the same id."""
    return f"muster-{job.id}-{int(job.submitted_at):x}"
