import os
import subprocess
from contextlib import closing

import pytest

from tests.support.frameworks import INSTALLED, copy_example, installed, own_network
from tests.support.installation import Installation


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    """An installation with no way out. The whole module runs in its network."""
    directory = tmp_path_factory.mktemp("isolated")
    with own_network(), closing(Installation(directory, "cpu=8,memory=16Gi,gpu=4")) as muster:
        yield muster


@pytest.fixture
def example(isolated, tmp_path, monkeypatch):
    """Gives that installation a copy of a directory of examples, and an installed environment."""

    def make(name, environment=None):
        isolated.directory = tmp_path
        path = [installed(environment)] if environment else []
        path = os.pathsep.join(map(str, [*path, isolated.env["PATH"]]))
        monkeypatch.setitem(isolated.env, "PATH", path)
        copy_example(isolated, name)
        return isolated

    yield make
    isolated.cancel_all()


@pytest.fixture(scope="session")
def model():
    """The cache that has the examples' pretrained model. Tasks have no network to fetch it by."""
    fetch = "import sys, huggingface_hub as h; h.snapshot_download(sys.argv[1], allow_patterns=sys.argv[3:], cache_dir=sys.argv[2])"  # noqa: E501
    name, cache = "sentence-transformers/all-MiniLM-L6-v2", INSTALLED / "models"
    command = [installed() / "python", "-c", fetch, name, cache, "*.json", "*.safetensors"]
    subprocess.run(command, check=True)
    return cache
