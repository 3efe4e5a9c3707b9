"""What the server can learn of a pod's storage before the pod exists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from muster.backends.protocol import StorageProbe
from muster.model.cluster import ClusterSpec
from muster.model.job.resolved import ResolvedJob
from muster.staging.protocol import Fault

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Other variables could make the server read its own files, or run a program, for a pod's owner.
_S3_VARIABLES = (*_KEYS, "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
_NOTHING_OF_THE_SERVERS = (
    *((name, os.devnull) for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HOME")),
    ("BOTO_CONFIG", os.devnull),
    ("AWS_EC2_METADATA_DISABLED", "true"),
)
_AMAZON = "https://s3.amazonaws.com"
_IN_A_BUCKET = re.compile(r"s3://[\w.-]+(/(?!.*::).*)?")  # `::` would chain another kind of storage


def storage_probe(
    cluster: ClusterSpec, job: ResolvedJob, env: Mapping[str, str], may_call: Callable[[str], bool]
) -> StorageProbe | None:
    """Pods have a network and an identity of their own, so only a clear "no such key" counts.

    Even that needs the job's own keys, and no pod setting that could lead to another server.
    """
    patched = cluster.patch or (cluster.staging and cluster.staging.patch)
    has_pod = job.pod or any(role.pod for role in job.roles.values())
    if patched or has_pod or not all(map(env.get, _KEYS)):
        return None
    if not may_call(env.get("AWS_ENDPOINT_URL") or _AMAZON):
        return None
    own = tuple((name, env[name]) for name in _S3_VARIABLES if name in env)
    return StorageProbe((*own, *_NOTHING_OF_THE_SERVERS), (Fault.MISSING,), _IN_A_BUCKET)
