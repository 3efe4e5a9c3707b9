"""A busy home of the last release is upgraded as the manual says, on each kind of database."""

import copy
import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

import muster
from tests.support.browsing import Visitor
from tests.support.load import Load
from tests.support.release import Release, Sdk, differences
from tests.support.waiting import is_gone, kill, until
from tests.upgrade import workload
from tests.upgrade.workload import Gates, starts

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # a database's first test upgrades it

DATABASES = [
    pytest.param(kind, marks=pytest.mark.xdist_group(f"upgrade-{kind}"))
    for kind in ("sqlite", "postgres")
]
# Jobs that go on to another state in the course of the upgrade.
MOVING = {"early", "staging-between", "unwatched", "elastic", "ticking"}
ONCE = ["worker-0.1"]
# By job: how it ends, its attempts, and what it prints beside its steps' own lines.
OUTCOMES = {
    "holder": ("succeeded", 0, ONCE, ""),
    "early": ("succeeded", 0, ONCE, ""),
    "to-fail": ("failed", 9, ONCE, ""),
    "unwatched": ("failed", 5, ONCE, ""),
    "to-retry": ("succeeded", 0, ["worker-0.1", "worker-0.2"], ""),
    "transient": ("succeeded", 0, ["worker-0.1", "worker-0.2"], ""),
    "reacting": ("failed", 4, ["crawl-0.1", "crawl-1.1", "crawl-1.2", "crawl-1.3"], ""),
    "telling": ("succeeded", 0, ONCE, "***"),
    "to-tell": ("succeeded", 0, [], f"*** {len(workload.SECRET)}"),
    "first-in-line": ("succeeded", 0, ONCE, "inherited 1.10"),
    "after": ("succeeded", 0, ONCE, ""),
    "after-end": ("succeeded", 0, ONCE, ""),
    "after-failure": ("succeeded", 0, ONCE, ""),
    "after-in-vain": ("failed", 1, [], ""),
    "to-skip": ("cancelled", 130, [], ""),
    "loading": ("succeeded", 0, [], "weights"),
    **{f"array-{index}": ("succeeded", 0, ONCE, "") for index in range(4)},
    "grid-0": ("succeeded", 0, ONCE, "0.10 1"),
    "grid-1": ("succeeded", 0, ONCE, "0.10 2"),
    "grid-2": ("succeeded", 0, ONCE, "010 1"),
    "grid-3": ("succeeded", 0, ONCE, "010 2"),
    **dict.fromkeys(("prepare", "train", "score-0", "score-1"), ("succeeded", 0, ONCE, "")),
    "report": ("succeeded", 0, ONCE, "nightly"),
    "alert": ("cancelled", 130, [], ""),
    "ticking-1": ("succeeded", 0, ONCE, "inherited"),
    "sbatch": ("succeeded", 0, ONCE, "sbatch 0/2\nsbatch 1/2"),
    "sbatch-later": ("succeeded", 0, ONCE, "sbatch-later 0/2\nsbatch-later 1/2"),
}


@pytest.fixture(scope="module", params=DATABASES)
def upgraded(request, tmp_path_factory):
    """What was seen on the way. In the end, the tasks that waited at the gate `late` pass it."""
    variables = {"MUSTER_PRICES": "cpu=0.05"}
    if request.param == "postgres":
        variables["MUSTER_DATABASE"] = request.getfixturevalue("postgres").new_database()
    with ExitStack() as stack:
        release = Release(tmp_path_factory.mktemp("upgrade"), workload.RESOURCES, **variables)
        gates = Gates(release.directory, "installed", "down", "late", "elastic", "never")
        stack.enter_context(gates)
        stack.callback(release.close)
        seen = SimpleNamespace(release=release, gates=gates)

        release.start_server()
        sdk = seen.old_sdk = Sdk(release, OF_THE_SHELL="inherited")
        workload.fill(release, sdk)
        access = {"MUSTER_URL": release.url, "MUSTER_TOKEN": release.home.token()}
        seen.futures = release.spawn_python(workload.FUTURES, env=access)  # it starts no server
        until(lambda: {"square-3/worker-0.1", "square-4/worker-0.1"} <= starts(release).keys())
        seen.visitor = Visitor.signed_in(sdk.open("linked", timeout=240)["url"])
        seen.page = seen.visitor.get("/")
        seen.address = sdk.service("service")["roles"][0]["address"]
        seen.proxy = proxy_of(release)
        seen.before, seen.starts = survey(release, sdk), starts(release)

        with Load(seen.address, clients=1) as seen.load:
            release.upgrade()
            release.run("db", "backup", release.directory / "before.backup")
            gates.open("installed")  # the old server starts a task, which runs the new files
            until(lambda: "staging-between/worker-0.1" in starts(release), "a task to start")
            release.run("server", "stop")
            gates.open("down")
            until(lambda: is_gone(*seen.starts["unwatched/worker-0.1"]), "a task to end")
            seen.load.until_more("two")
            seen.page_with_no_server = seen.visitor.get("/")
            release.start_server()
            until(lambda: "elastic/worker-2.2" in starts(release), "the new server to schedule")
            seen.load.until_more("two")

        seen.after = survey(release, sdk)
        seen.proxy_after = proxy_of(release)
        seen.gone = [name for name in workload.RUNNING if is_gone(*seen.starts[name])]
        gates.open("late")
        yield seen
        for log in ("server.log", "supervisors.log", "proxy.log"):
            assert "Traceback" not in (text := (release.home.path / log).read_text()), text


def survey(release, sdk):
    """All that the server tells. Jobs and their logs are by name."""
    told = SimpleNamespace(jobs={}, logs={}, usage={})

    def read_jobs(**params):
        page = release.get("/v1/jobs", limit=200, **params)
        assert page["next"] is None
        for job in page["jobs"]:
            name, path = job["name"], f"/v1/jobs/{job['id']}"
            name += f" {job['id']}" if name in told.jobs else ""
            told.jobs[name] = release.get(path) | {"listed": job}
            if job["members"]:
                read_jobs(of=job["id"])
            else:
                told.logs[name] = sdk.logs(job["id"])
            if job["finished_at"] and not job["members"]:
                told.usage[name] = release.get(f"{path}/usage")

    read_jobs()
    paths = "queues/config", "secrets", "services", "jobs/linked/links"
    told.lasting = {path: release.get(f"/v1/{path}") for path in paths}
    told.lasting["tes"] = release.get("/ga4gh/tes/v1/tasks", view="FULL")
    told.lasting["schedules"] = [s for s in release.get("/v1/schedules") if s["name"] not in MOVING]
    told.lasting["end of the pause"] = release.get("/v1/jobs/backing-off/why")["expected_start"]
    told.lasting["usage"] = release.get("/v1/usage", queue="research.vision")["rows"]
    told.version = release.get("/v1/server")["version"]
    told.audit = release.get("/v1/audit", limit=500)["entries"]
    return told


def proxy_of(release):
    return json.loads((release.home.path / "proxy" / "sightings.json").read_text())["pid"]


def lasting_part(job):
    """Without the readings of running tasks, and a reason for waiting, which is worded anew."""
    if job["finished_at"]:
        return job
    tasks = [task | {"usage": None} for task in job["tasks"]]
    return job | {"tasks": tasks, "reason": None, "listed": job["listed"] | {"reason": None}}


def outcome(release, name):
    """As in OUTCOMES. Each attempt must have started once, and have both its lines in the log."""
    job = release.wait(name)
    log, attempts = release.client.logs(job), []
    for attempt, pids in starts(release).items():
        if attempt.startswith(f"{name}/"):
            assert len(pids) == 1, attempt
            attempts.append(attempt.removeprefix(f"{name}/"))
            task, number = attempts[-1].split(".")
            own = release.client.logs(job, task=task, attempt=int(number))
            assert f"began {pids[0]}\nended {pids[0]}\n" in own, (attempt, own)
    lines = [re.sub(r"^\[\S+\] ", "", line) for line in log.splitlines()]
    printed = sorted(
        line for line in lines if not line.startswith(("began ", "ended ", "muster: "))
    )
    return job.state, job.exit_code, sorted(attempts), "\n".join(printed)


def with_public_services(spec):
    """The release's services answered anyone, and their clients have no key."""
    spec = copy.deepcopy(spec)
    for role in spec.get("roles", {}).values():
        if "service" in role:
            role["service"]["public"] = True
    return spec


def test_the_release_served_before_and_the_checkout_serves_after(upgraded):
    assert (upgraded.before.version, upgraded.after.version) == ("0.1.0", muster.__version__)


def test_every_job_reads_back_as_it_was(upgraded):
    before, after = upgraded.before.jobs, upgraded.after.jobs
    states = {"queued", "running", "suspended", "succeeded", "failed", "cancelled"}
    assert {job["state"] for job in before.values()} == states
    assert list(after) == list(before)

    def resting(jobs):
        return {name: lasting_part(job) for name, job in jobs.items() if name not in MOVING}

    mended = "/suspended/tasks/0/state: 'queued' became 'suspended'"
    assert differences(resting(before), resting(after)) == [mended]
    for name, job in before.items():
        assert after[name]["spec"] == with_public_services(job["spec"])
        assert after[name]["events"][: len(job["events"])] == job["events"]


def test_logs_and_usage_read_back_as_they_were(upgraded):
    before, after = upgraded.before, upgraded.after
    assert before.logs["told"] == "***\n"
    assert before.usage["cancelled"]["totals"]["cost"] > 0
    resting = {name: log for name, log in before.logs.items() if name not in MOVING}

    assert differences(resting, after.logs) == []
    assert differences(before.usage, after.usage) == []


def test_queues_secrets_schedules_services_and_the_audit_trail_read_back(upgraded):
    before, after = upgraded.before, upgraded.after
    assert all(before.lasting.values())

    assert differences(before.lasting, after.lasting) == []
    assert differences(before.audit, after.audit[-len(before.audit) :]) == []


def test_running_tasks_keep_their_processes(upgraded):
    assert sorted(upgraded.gone) == ["early/worker-0.1", "unwatched/worker-0.1"]


def test_running_and_waiting_jobs_end_as_they_would_have(upgraded):
    release = upgraded.release
    parents = [release.wait(name) for name in ("array", "grid", "workflow")]

    assert {name: outcome(release, name) for name in OUTCOMES} == OUTCOMES
    assert [(job.state, job.members.succeeded) for job in parents] == [("succeeded", 4)] * 3


def test_a_gang_keeps_its_ranks_and_its_port(upgraded):
    [port] = upgraded.before.jobs["gang"]["tasks"][0]["ports"].values()
    ranks = f"0/2 {port}\n1/2 {port}"

    assert outcome(upgraded.release, "gang") == (
        "succeeded",
        0,
        ["worker-0.1", "worker-1.1"],
        ranks,
    )


def test_an_elastic_job_grows_into_what_was_freed_while_no_server_ran(upgraded):
    upgraded.gates.open("elastic")

    attempts = ["worker-0.1", "worker-1.1", "worker-2.2"]
    assert outcome(upgraded.release, "elastic") == ("succeeded", 0, attempts, "")


def test_waiting_jobs_keep_their_order(upgraded):
    names = "holder", "first-in-line", "second-in-line", "third-in-line", "tes-later"
    jobs = [upgraded.release.wait(name) for name in names]

    assert [job.state for job in jobs] == ["succeeded"] * len(names)
    assert tuple(job.name for job in sorted(jobs, key=lambda job: job.started_at)) == names


def test_old_jobs_can_be_cancelled_resumed_and_run_again(upgraded):
    release = upgraded.release
    [pid] = upgraded.starts["to-cancel/worker-0.1"]
    release.client.cancel("to-cancel")
    release.client.resume("suspended")
    release.client.suspend("backing-off")  # which ends its pause of an hour
    release.client.resume("backing-off")
    again = release.client.rerun("finished-array", directory=release.directory)

    assert release.wait("to-cancel").state == "cancelled"
    assert is_gone(pid)
    resumed = release.wait("suspended")
    assert (resumed.state, resumed.tasks[0].attempt, resumed.retries_used) == ("succeeded", 2, 0)
    assert outcome(release, "backing-off") == ("succeeded", 0, ["worker-0.1", "worker-0.2"], "")
    assert (release.wait(again).exit_code, again.members.total) == (1, 1)


def test_a_submission_that_is_repeated_makes_no_second_job(upgraded):
    fields = {"command": "./step open", "queue": "research.vision", "priority": 3}

    again = upgraded.old_sdk.submit(name="succeeded", **fields, key="only-once")

    assert again["id"] == upgraded.before.jobs["succeeded"]["id"]


@pytest.mark.parametrize("name", ["staging", "staging-between", "staging-later"])
def test_outputs_and_checkpoints_are_stored(upgraded, name):
    folder = upgraded.release.directory

    assert outcome(upgraded.release, name) == ("succeeded", 0, ONCE, "")
    assert (folder / "results" / name / "sorted").read_text() == "apple\npear\n"
    assert (folder / "checkpoints" / name / "state").read_text() == f"{name}\n"


def test_a_pip_environment_of_the_release_is_used_again(upgraded):
    assert outcome(upgraded.release, "with-packages")[:3] == ("succeeded", 0, ONCE)
    assert upgraded.release.client.logs("with-packages").endswith("hello\n")
    assert outcome(upgraded.release, "with-packages-later") == ("succeeded", 0, ONCE, "hello")


def test_a_schedule_makes_its_next_run(upgraded):
    release = upgraded.release
    until(lambda: "ticking-2/worker-0.1" in starts(release), "the next run")

    assert release.client.logs("ticking-2").startswith("inherited\n")
    assert [job.name for job in release.client.jobs(of="ticking")] == ["ticking-2", "ticking-1"]


def test_tes_tasks_complete(upgraded):
    release = upgraded.release
    ids = [release.wait(name).id for name in ("tes", "tes-later")]
    running, waiting = (release.get(f"/ga4gh/tes/v1/tasks/{each}", view="FULL") for each in ids)
    [pid] = upgraded.starts["tes/worker-0.1"]

    assert (running["state"], waiting["state"]) == ("COMPLETE", "COMPLETE"), waiting["logs"]
    assert running["logs"][0]["logs"][0]["stdout"] == f"began {pid}\nended {pid}\n"
    assert (release.directory / "results/tes-later/sorted").read_text() == "apple\npear\n"


def test_an_executor_of_the_release_gets_its_results(upgraded):
    assert upgraded.futures.communicate(timeout=240) == ("[9, 16, 25]\n", "")


def test_a_service_answers_throughout_and_rolls_back_to_a_revision_of_the_release(upgraded):
    assert upgraded.load.failures == []
    assert list(upgraded.load.answers) == ["two"]
    assert upgraded.proxy_after == upgraded.proxy

    with Load(upgraded.address, clients=1) as load:
        load.until_more("two")
        upgraded.release.run("rollback", "service")
        load.until_more("one")

    assert load.failures == []
    assert proxy_of(upgraded.release) == upgraded.proxy


def test_a_browser_stays_signed_in_to_a_link_and_another_can_sign_in(upgraded):
    another = Visitor.signed_in(upgraded.release.client.open("linked", timeout=240).url)
    pages = [upgraded.page_with_no_server, upgraded.visitor.get("/"), another.get("/")]

    task = upgraded.page.headers["Task"]
    assert [(page.status_code, page.headers.get("Task")) for page in pages] == [(200, task)] * 3


def test_a_program_of_the_release_starts_the_next_server_and_that_the_next_proxy(upgraded):
    """It comes last, since it ends the processes that the other tests look at."""
    release = upgraded.release
    version = httpx.get(upgraded.address, trust_env=False).headers["Version"]
    release.kill_server()
    kill(upgraded.proxy)

    job = upgraded.old_sdk.submit(name="newest", command="./step open")

    assert upgraded.old_sdk.wait(job["id"], 240)["state"] == "succeeded"
    until(lambda: proxy_of(release) != upgraded.proxy, "a new proxy")
    assert httpx.get(upgraded.address, trust_env=False).headers["Version"] == version
    until(lambda: upgraded.visitor.get("/").status_code == 200, "the link")
