"""Gives a pod what a job that was written for another system expects of it."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping

from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.parts import env_list
from muster.backends.kubernetes.pods.patching import Manifest, merged
from muster.model.job.dialects import ENTRYPOINT, WITH_REFERENCES
from muster.model.launch import Launch

_VOLUME = "muster-files"
_ROOTS_KEYS = "/root/.ssh"
_SSH_CONFIG = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
_ESCAPED_REFERENCE = re.compile(r"\$(\$\(([A-Za-z_][\w.-]*)\))")


def adapted(pod: Manifest, launch: Launch) -> Manifest:
    job = launch.job.spec
    keys = job.pod and job.pod.ssh_keys
    if not (job.dialect or keys or launch.files or launch.argv[0] == ENTRYPOINT):
        return pod
    files = {path: (text, 0o755) for path, text in launch.files.items()}
    if keys:
        # ssh refuses its own user's key if others can read it, and another user could not.
        mode = 0o600 if keys == _ROOTS_KEYS else 0o644
        for name, text in _ssh(launch.job.peer_key).items():
            files[f"{keys}/{name}"] = text, mode
    mounts = [
        {"name": _VOLUME, "mountPath": path, "subPath": str(number), "readOnly": True}
        for number, path in enumerate(files)
    ]
    spec = pod["spec"]
    containers = [merged(_main(c, launch), {"volumeMounts": mounts}) for c in spec["containers"]]
    shared = {"env": env_list(launch.env) if job.dialect else [], "volumeMounts": mounts}
    inits = [
        each if each["name"] in (names.HELPER, names.STAGER) else merged(shared, each)
        for each in spec["initContainers"]
    ]
    pod = pod | {"spec": spec | {"containers": containers, "initContainers": inits}}
    return merged(pod, _carrying(files)) if files else pod


def _main(main: Manifest, launch: Launch) -> Manifest:
    def left_to_the_kubelet(found: re.Match[str]) -> str:
        """It alone knows a variable from a Secret, a ConfigMap or the pod's fields."""
        return found[0] if found[2] in launch.env else found[1]

    command = main["command"]
    if launch.job.spec.dialect in WITH_REFERENCES:
        command = [_ESCAPED_REFERENCE.sub(left_to_the_kubelet, word) for word in command]
    if launch.argv[0] != ENTRYPOINT:
        return main | {"command": command}
    arguments = command[command.index(ENTRYPOINT) + 1 :]
    return {key: value for key, value in main.items() if key != "command"} | {"args": arguments}


def _carrying(files: Mapping[str, tuple[str, int]]) -> Manifest:
    """They travel in the pod's own annotations, and so need no object that could be left behind."""
    notes, items = {}, []
    for number, (text, mode) in enumerate(files.values()):
        notes[key := f"{names.PREFIX}file-{number}"] = text
        source = {"fieldPath": f"metadata.annotations['{key}']"}
        items.append({"path": str(number), "mode": mode, "fieldRef": source})
    volume = {"name": _VOLUME, "downwardAPI": {"items": items}}
    return {"metadata": {"annotations": notes}, "spec": {"volumes": [volume]}}


def _ssh(peer_key: str) -> dict[str, str]:
    """The pair follows from the job's key, so every server makes the same one."""
    key = Ed25519PrivateKey.from_private_bytes(hmac.digest(peer_key.encode(), b"ssh", "sha256"))
    private = key.private_bytes(ser.Encoding.PEM, ser.PrivateFormat.OpenSSH, ser.NoEncryption())
    public = key.public_key().public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH)
    line = f"{public.decode()}\n"
    # By the names that Volcano gives them, which scripts copy. ssh goes by what is in them.
    return {
        "id_rsa": private.decode(),
        "id_rsa.pub": line,
        "authorized_keys": line,
        "config": _SSH_CONFIG,
    }
