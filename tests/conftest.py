import os
import re
import signal
from contextlib import closing

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support.hadoop import Hadoop
from tests.support.installation import Installation
from tests.support.kubernetes import close_clusters
from tests.support.pages import browser, visit  # noqa: F401
from tests.support.postgres import Postgres

_PASSED = "muster/passed"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whatever modules happen to be loaded, so that a seeded test
# would depend on which tests ran before it. It has no setting for that.
providers.is_local_module_file = lambda _: False

# A shell's background jobs ignore Ctrl-C, and so would every process that a test sends it to.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    # pytest-xdist puts the checkout there, and every job would take all of it for its code.
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [entry for entry in entries if entry not in ("", str(config.rootpath))]:
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)


def pytest_addoption(parser):
    meaning = "leave out the tests that passed in the last run without this option"
    parser.addoption("--remaining", action="store_true", help=meaning)


def pytest_terminal_summary(terminalreporter, config):
    # Not those that skipped: without its data or its framework, a test may not even be collected.
    if hasattr(config, "cache") and not config.getoption("remaining"):
        passed = terminalreporter.stats.get("passed", ())
        config.cache.set(_PASSED, [_without_group(each.nodeid) for each in passed])


def pytest_collection_modifyitems(config, items):
    if config.getoption("remaining"):
        passed = set(config.cache.get(_PASSED, ()))
        items[:] = [item for item in items if _without_group(item.nodeid) not in passed]
    elif _names_no_tests(config):
        for item in items:
            if item.get_closest_marker("slow") or "install" in item.fixturenames:
                item.add_marker(pytest.mark.skip("slow; `./run-tests --remaining` runs it"))


def _names_no_tests(config):
    is_default = config.getoption("markexpr") == "not heavy" and not config.getoption("keyword")
    return is_default and not config.getoption("file_or_dir") and not os.environ.get("CI")


def _without_group(name):
    return re.sub(r"@[^\]]*$", "", name)  # pytest-xdist appends it


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu"):
        _forbid_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _forbid_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle test bed takes a tenth of a core, so a worker keeps it only for its group's tests."""
    yield
    group = nextitem and nextitem.get_closest_marker("xdist_group")
    needed = nextitem and (nextitem.path == item.path or (group and "kubernetes" in group.args[0]))
    if hasattr(item.config, "workerinput") and not needed:
        close_clusters(item.config)


def _forbid_skip_in_ci(report):
    """CI installs every server and framework, so a skip there means that a check is missing."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"


@pytest.fixture
def install(tmp_path_factory):
    """Makes installations of Muster, and ends all their processes after the test."""
    made = []

    def make(resources="cpu=4,memory=8Gi", **variables):
        made.append(Installation(tmp_path_factory.mktemp("muster"), resources, **variables))
        return made[-1]

    yield make
    for installation in made:
        installation.close()


@pytest.fixture(scope="session")
def shared_installation(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("shared"), "cpu=16,memory=16Gi,gpu=4")
    yield installation
    installation.close()


@pytest.fixture
def muster(shared_installation, tmp_path):
    """An idle installation, for tests that leave its server and its queues alone."""
    shared_installation.directory = tmp_path
    yield shared_installation
    shared_installation.cancel_all()


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL for all tests. One that stops the server makes a `Postgres()` of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def shared_hadoop():
    with closing(Hadoop()) as started:
        yield started


@pytest.fixture
def hadoop(shared_hadoop):
    """The test runs in its network. So must a server that is to reach it."""
    with shared_hadoop.entered():
        yield shared_hadoop


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Where an empty database is, of each kind in turn."""
    if request.param == "sqlite":
        return tmp_path / "muster.db"
    return request.getfixturevalue("postgres").new_database()
