"""What Muster keeps where in a pod. The scripts spell these out."""

from __future__ import annotations

from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.model.job.pod import OWN_DIRECTORY

BUSYBOX = f"{OWN_DIRECTORY}/busybox"
CODE_FOLDER = f"{OWN_DIRECTORY}/code"
STATE_FOLDER = f"{OWN_DIRECTORY}/state"
CHECKPOINT_FOLDER = f"{OWN_DIRECTORY}/checkpoints"

# The security context of every container that is Muster's own.
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def main_of(pod: Manifest) -> Manifest:
    main: Manifest = next(c for c in pod["spec"]["containers"] if c["name"] == names.MAIN)
    return main
