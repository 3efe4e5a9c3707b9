"""The lines that pass between whoever runs a task's command and the stager beside it.

A request is one word. Any number of `say TEXT` lines follow it, and then `REPLY REQUEST TEXT`.
Either side learns of the other's death from the end of the stream. Pods speak this in shell:
see `backends/kubernetes/pods/scripts/stage.sh`.
"""

from __future__ import annotations

from enum import StrEnum

FAILURE_CODE = 74  # EX_IOERR: a task's exit code when its data could not be moved


class Request(StrEnum):
    PREPARE = "prepare"  # before the command: fetch the inputs and the checkpoints
    SAVE = "save"  # while it runs: copy the checkpoints that are not being written
    LEAVE = "leave"  # it failed or was stopped: copy the checkpoints, and keep the outputs
    ABANDON = "abandon"  # it was killed, maybe in the midst of a checkpoint: keep the outputs
    FINISH = "finish"  # it succeeded: copy the checkpoints and store the outputs


class Reply(StrEnum):
    SAY = "say"
    DONE = "done"
    FAILED = "failed"
    REFUSED = "refused"  # trying again would not help


class LocationUse(StrEnum):
    """How a new job will use a location."""

    INPUT = "input"
    LATER_INPUT = "later_input"  # which may be made while the job waits
    DIRECTORY = "folder"  # to write to, which need not exist yet


class Fault(StrEnum):
    """Why a location cannot be used."""

    MISSING = "missing"
    DENIED = "denied"
    UNUSABLE = "unusable"  # as written, or with what is installed
    TRANSIENT = "passing"
