import os
from contextlib import closing

import pytest

from tests.support.frameworks import copy_example, installed, own_network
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
