"""Small parts of pod manifests, and Muster's paths in a pod, which the scripts spell out too."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files

from muster.backends.kubernetes.nodes.pod_requests import quantities
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.resources import CPU, MEMORY

BUSYBOX = f"{OWN_DIRECTORY}/busybox"
CODE_DIR = f"{OWN_DIRECTORY}/code"
STATE_DIR = f"{OWN_DIRECTORY}/state"
CHECKPOINT_DIR = f"{OWN_DIRECTORY}/checkpoints"

# By its full path, since some builds of busybox would run a program of their own by that name.
RUN_PROGRAM = f'_program=$({BUSYBOX} which -- "$1" || echo "$1"); shift; exec "$_program" "$@"'

# The security context of every container that is Muster's own.
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def main_of(pod: Manifest) -> Manifest:
    main: Manifest = next(c for c in pod["spec"]["containers"] if c["name"] == names.MAIN)
    return main


def requirements(amounts: Mapping[str, int], best_effort: bool) -> Manifest:
    """A container's `resources`. A best-effort one runs in capacity that others have requested."""
    requests = quantities(amounts)
    limits = {name: amount for name, amount in requests.items() if name != CPU}
    waived = {CPU: "0", MEMORY: "0"} if best_effort else {}
    return {"requests": requests | waived, "limits": limits}


def env_list(variables: Mapping[str, str]) -> list[Manifest]:
    return [{"name": name, "value": literal(value)} for name, value in variables.items()]


def literal(text: str) -> str:
    """Kubernetes would expand `$(NAME)` in commands and variables."""
    return text.replace("$", "$$")


def script(name: str) -> str:
    lines = (files(__package__) / "scripts" / name).read_text().splitlines()
    return "\n".join(line.strip() for line in lines if not line.lstrip().startswith("#"))
