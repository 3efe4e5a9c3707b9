"""Says how a task ended, from what it left and what YARN still knows."""

from __future__ import annotations

import re
from collections.abc import Collection

from muster.backends.placing.runs import Ending, own_ending
from muster.backends.yarn.layout import OUT_OF_MEMORY, Exit, How
from muster.backends.yarn.remote import Application
from muster.model.state.job import Outcome

_OUTCOMES = {
    How.OWN: Outcome.FAILED,
    How.STOPPED: Outcome.STOPPED,
    How.OUT_OF_MEMORY: Outcome.OUT_OF_MEMORY,
    How.TIMED_OUT: Outcome.TIMED_OUT,
    How.CANNOT_START: Outcome.CANNOT_START,
    How.LOST: Outcome.LOST,
}
_FOR_NOW = re.compile(r"already has \d+ applications|SafeMode|safe mode|Standby|Connection|Retri")
# YARN does not say whether a node or the job kept a container from starting. Another node may.
_TRIES_TO_BEGIN = 3


def recorded(left: Exit) -> Ending:
    if left.how is How.OWN and not left.message:
        return own_ending(left.code or 0)
    return Ending(_OUTCOMES[left.how], left.message, left.code)


def killed(task: str, files: Collection[str], application: Application | None) -> Ending:
    """For a task whose container ended before it could say how."""
    if f"{task},killed,{OUT_OF_MEMORY}" in files:
        return Ending(Outcome.OUT_OF_MEMORY, "was killed by YARN: it ran out of memory", 137)
    if application and application.state == "KILLED":
        message = f"was killed in YARN, from outside Muster: {application.diagnostics}"
        return Ending(Outcome.CANNOT_START, message)
    if application and application.was_preempted:
        return Ending(Outcome.PREEMPTED, "YARN preempted it")
    return Ending(Outcome.LOST, "lost its container")


def never_began(application: Application | None, losses: int, *, had_containers: bool) -> Ending:
    if application is None:
        return Ending(Outcome.DEFERRED, "did not reach YARN")
    if application.state == "KILLED" or application.was_preempted or had_containers:
        return killed("", (), application)
    outcome = Outcome.LOST if losses + 1 < _TRIES_TO_BEGIN else Outcome.CANNOT_START
    if "due to AM Container" in application.diagnostics:
        return Ending(outcome, f"could not start: {application.diagnostics}")
    if application.diagnostics:
        return refused(application.diagnostics)
    where = f"`yarn logs -applicationId {application.id}` says why"
    need = "they need free disk space, bash, tar and a python3 from 3.11 on"
    return Ending(outcome, f"could not start: its containers ended; {need}; {where}")


def refused(why: str) -> Ending:
    if _FOR_NOW.search(why):
        return Ending(Outcome.DEFERRED, f"was refused by YARN for now: {why}")
    return Ending(Outcome.CANNOT_START, f"was refused by YARN: {why}")
