"""Lends this machine's Python to a container, in place of Muster's image."""

import sys
from pathlib import Path

import fsspec

import muster as package
from tests.support.kubernetes import IMAGE

SOURCE = str(Path(package.__file__).parents[1])
HOST_PATHS = dict.fromkeys(("/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, SOURCE))
if not (PACKAGES := Path(fsspec.__file__).parents[1]).is_relative_to(sys.prefix):
    HOST_PATHS[str(PACKAGES)] = None  # a virtual environment may share another's
PYTHON = {"PATH": f"{sys.prefix}/bin:/bin", "PYTHONPATH": SOURCE}


def with_python(kind, name):
    """A patch that mounts Python in one container."""
    named = {f"lent-{number}": path for number, path in enumerate(HOST_PATHS)}
    container = {
        "name": name,
        "env": [{"name": variable, "value": value} for variable, value in PYTHON.items()],
        "volumeMounts": [{"name": n, "mountPath": p, "readOnly": True} for n, p in named.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in named.items()]
    return {"spec": {kind: [container], "volumes": volumes}}


def staging():
    patch = with_python("initContainers", "muster-stage")
    patch["spec"]["initContainers"][0]["securityContext"] = {"runAsUser": 0}  # Python is in /root
    return {"image": IMAGE, "patch": patch}
