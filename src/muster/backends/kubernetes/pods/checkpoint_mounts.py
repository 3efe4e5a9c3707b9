"""The part of a pod that shows it the checkpoint folders of other jobs."""

from __future__ import annotations

from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.pods.user_spec import in_main
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.job.resolved import ResolvedJob

_FOLDER = f"{OWN_DIRECTORY}/checkpoints-of"


def borrowed(spec: ResolvedJob, volume: str) -> Manifest:
    mounts = [
        {"name": volume, "mountPath": f"{_FOLDER}/{job}", "subPath": job, "readOnly": True}
        for job in dict.fromkeys(spec.checkpoints_of.values())
    ]
    env = [{"name": name, "value": f"{_FOLDER}/{job}"} for name, job in spec.checkpoints_of.items()]
    return in_main(volumeMounts=mounts, env=env)
