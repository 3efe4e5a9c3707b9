"""Two real replicas with simulated nodes, and a real Prometheus that scrapes them."""

import json
import re
import socket
import subprocess
from contextlib import closing

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import muster
from muster.server import simulated
from tests.support.installation import CHECKOUT, Installation
from tests.support.prometheus import prometheus
from tests.support.replicas import Replicas
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("metrics")

DEPLOY = CHECKOUT / "deploy/monitoring"
MANUAL = (CHECKOUT / "docs/monitoring.md").read_text()
QUEUES = {
    "access": {"viewers": {"users": ["prometheus"]}},
    "rules": [{"groups": ["lab"], "queue": "research.{user}"}],
    "template": {"max": {"gpu": 8}},
    "queues": [
        {
            "name": "research",
            "max": {"cpu": 7},
            "template": {"access": {"submitters": {"groups": ["lab"]}}},
            "queues": [{"name": "vision", "guaranteed": {"cpu": 2, "gpu": 4}}],
        },
    ],
}


class Watched:
    def __init__(self, replicas):
        self.replicas, self.operator = replicas, replicas.client()
        self.operator.apply_queues(QUEUES)
        self.token = self.operator.create_token(user="prometheus").token

    def get(self, replica=None, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        url = f"{(replica or self.replicas.leader()).url}/metrics"
        return httpx.get(url, headers=headers, trust_env=False, verify=False, timeout=120)

    def scrape(self, replica=None):
        """Values by the name of the series, with its labels' values in the order of their keys."""
        families = text_string_to_metric_families(self.get(replica).raise_for_status().text)
        return {
            (sample.name.removeprefix("muster_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def submit(self, user=None, *groups, runs=None, **fields):
        token = self.operator.create_token(user=user, groups=groups).token if user else None
        env = {} if runs is None else {"SIMULATE_RUNS": runs}
        url, trusted = self.replicas.leader().url, self.replicas.certificate
        with muster.Client(url, token or self.replicas.token, ca_file=trusted) as client:
            return client.submit(command="true", env=env, **fields)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("metrics")
    settings = {"MUSTER_LOG_FORMAT": "json", "MUSTER_LOG_LEVEL": "debug"}
    with closing(Installation(folder, "", **settings)) as installation:
        nodes = "nodes: [{name: n, count: 2, resources: {cpu: 4, gpu: 4}, cluster: east}]"
        database = postgres.new_database()
        simulated.prepare(installation.home, installation.write("nodes.yaml", nodes), database)
        replicas = Replicas(installation, database, 2, apart=True, lease="10s")
        for replica in replicas.all:
            replica.env["MUSTER_HOME"] = str(installation.home.path)
        with replicas:
            yield Watched(replicas)


@pytest.fixture
def server(watched):
    yield watched
    for job in watched.operator.jobs(state=("queued", "starting", "running")):
        watched.operator.wait(watched.operator.cancel(job))


def test_a_scrape_needs_a_viewer_of_the_whole_server(server):
    stranger = server.operator.create_token(user="ann").token
    assert server.get(token="made-up").status_code == 401
    assert server.get(token=stranger).status_code == 403
    assert server.get().status_code == 200


def test_promtool_accepts_a_scrape(server, programs):
    check = [programs / "promtool", "check", "metrics"]
    done = subprocess.run(check, input=server.get().text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_follower_speaks_only_of_itself(server):
    follower, leader = server.scrape(*server.replicas.followers()), server.scrape()
    assert (follower["leader",], leader["leader",]) == (0, 1)
    assert follower["leader_term",] == leader["leader_term",]
    assert not [key for key in follower if key[0].startswith(("queue_", "jobs_", "nodes"))]


def test_gauges_and_counts_follow_a_preemption(server):
    before = server.scrape()
    borrower = server.submit("ann", replicas=2, resources={"cpu": 0.5, "gpu": 4})
    until(lambda: server.operator.status(borrower).state == "running")
    owner = server.submit(queue="research.vision", resources={"gpu": 4})
    until(lambda: server.operator.status(owner).state == "running")
    server.operator.drain_node("n-1")

    now = server.scrape()
    server.operator.resume_node("n-1")
    assert now["queue_used", "research", "research.vision", "gpu"] == 4
    assert now["queue_used", "", "research", "gpu"] == 4
    assert now["queue_guaranteed", "", "research", "gpu"] == 4
    assert now["queue_max", "", "research", "cpu"] == 7
    assert now["queue_waiting", "", "(other)", "gpu"] == 8
    assert now["queue_jobs", "", "(other)", "waiting"] == 1
    assert now["queue_longest_wait_seconds", "", "research"] == 0
    assert now["capacity", "east", "gpu"] == 8
    assert (now["nodes", "east", "ready"], now["nodes", "east", "draining"]) == (1, 1)
    until(lambda: server.scrape()["queue_longest_wait_seconds", "", "(other)"] > 0)

    server.operator.wait(server.operator.cancel(owner))
    until(lambda: server.operator.status(borrower).state == "running")
    grown = {key: value - before.get(key, 0) for key, value in server.scrape().items()}
    assert grown["tasks_preempted_total", "(other)"] == grown["tasks_ended_total", "preempted"] == 2
    assert grown["tasks_placed_total",] == 5
    assert grown["jobs_submitted_total", "(other)"] == 1
    assert grown["jobs_finished_total", "research.vision", "cancelled"] == 1
    assert grown["job_wait_seconds_count", "(other)"] == 2
    assert grown["job_wait_seconds_sum", "(other)"] > 0
    assert grown["http_requests_total", "submit_job", "201"] == 2
    assert grown["loop_turn_seconds_count",] >= grown["loop_commit_seconds_count",] > 0


def test_nothing_that_users_do_adds_series(server):
    def series():
        return {key for key in server.scrape() if not key[0].startswith("http_")}

    before = series()
    for number in range(10):
        server.submit(f"member-{number}", "lab", resources={"cpu": 0.1})
        server.submit(f"guest-{number}", resources={"cpu": 0.1})
        server.replicas.http(server.replicas.leader(), "GET", f"/made-up-{number}")
        server.replicas.http(server.replicas.leader(), "GET", f"/jobs/made-up-{number}")
    assert series() == before
    assert not re.search("member|guest|made-up", server.get().text.replace("# HELP", ""))
    now = server.scrape()
    assert now["queue_used", "", "research", "cpu"] == pytest.approx(1)
    assert now["queue_used", "", "(other)", "cpu"] == pytest.approx(1)


def test_a_large_queue_file_has_series_for_its_highest_queues_until_it_is_replaced(server):
    def queues():
        return {key[1] for key in server.scrape() if key[0] == "jobs_submitted_total"}

    teams = [{"name": f"t{n}", "queues": [{"name": f"q{m}"} for m in range(9)]} for n in range(50)]
    server.operator.apply_queues(QUEUES | {"queues": [*QUEUES["queues"], *teams]})
    server.operator.wait(server.submit(queue="t49.q8", runs=0))
    assert len(queues()) == 201
    assert server.scrape()["jobs_finished_total", "t49", "succeeded"] == 1
    server.operator.apply_queues(QUEUES)
    assert queues() == {"research", "research.vision", "(other)"}


def test_a_replica_without_its_database_is_still_scraped_and_says_so(server):
    (follower,) = server.replicas.followers()
    assert server.scrape(follower)["database_reachable",] == 1
    with follower.cut_off():
        until(lambda: server.scrape(follower)["database_reachable",] == 0)
        assert server.scrape(follower)["log_records_total", "error"] > 0
    until(lambda: server.scrape(follower)["database_reachable",] == 1)


def test_the_log_is_json_with_the_fields_of_jobs_and_requests(server):
    job = server.operator.wait(server.submit("ann", name="logged", runs=0))
    log = server.replicas.leader().log

    def lines_with_its_end():  # which is logged after it is stored
        whole = [json.loads(line) for line in log.read_text().split("\n")[:-1]]
        end = {"job": job.id, "event": job.events[-1].kind}
        return any(line.items() >= end.items() for line in whole) and whole

    lines = until(lines_with_its_end, "the job's last line")
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)
    own = [(line["event"], line["user"]) for line in lines if line.get("job") == job.id]
    assert own == [(event.kind, "ann") for event in job.events]
    assert any(line.get("route") == "submit_job" and line["user"] == "ann" for line in lines)
    assert server.token not in server.replicas.logs()


def test_prometheus_has_data_for_every_panel_and_every_rule(
    install, server, programs, tmp_path, request
):
    refusing = socket.socket()  # it never listens
    request.addfinalizer(refusing.close)
    refusing.bind(("127.0.0.1", 0))
    cluster = {"server": f"http://127.0.0.1:{refusing.getsockname()[1]}"}
    kubeconfig = {
        "current-context": "west",
        "contexts": [{"name": "west", "context": {"cluster": "west", "user": "west"}}],
        "clusters": [{"name": "west", "cluster": cluster}],
        "users": [{"name": "west", "user": {"token": "unused"}}],
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    real = install()  # the others simulate their nodes, and so take no cluster
    real.client.apply_cluster({"name": "west", "kubeconfig": str(path)}, check=False)

    config = yaml.safe_load(re.search(r"```yaml\n(scrape_configs:.*?)```", MANUAL, re.DOTALL)[1])
    (tmp_path / "muster-token").write_text(server.token + "\n")
    targets = [replica.url.removeprefix("https://") for replica in server.replicas.all]
    here = {"scheme": "https", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    here["tls_config"] = {"ca_file": server.replicas.certificate}
    config["scrape_configs"][0] |= here
    target = real.home.running_server().url.removeprefix("http://")
    config["scrape_configs"].append(
        {
            "job_name": "real",
            "scrape_interval": "1s",
            "authorization": {"credentials": real.home.token()},
            "static_configs": [{"targets": [target], "labels": {"job": "muster"}}],
        }
    )
    config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    queries = {target["expr"] for panel in panels for target in panel.get("targets", ())}
    chosen = {"job": "muster", "resource": "cpu", "parent": "", "__rate_interval": "5m"}
    queries = {re.sub(r"\$(\w+)", lambda found: chosen[found[1]], query) for query in queries}
    rules = (DEPLOY / "alerts.yaml").read_text()
    queries |= set(re.findall(r"muster_\w+(?:\{.*?\})?", rules)) - {
        'muster_http_requests_total{status=~"5.."}'
    }

    def is_answered(query):
        return any(series["value"][1] != "NaN" for series in ask(query))

    with prometheus(programs, tmp_path, config) as ask:
        until(lambda: ask("sum(up) == 3"), "a first scrape")
        server.submit("ann", replicas=2, resources={"gpu": 4})
        server.operator.wait(server.submit(queue="research.vision", resources={"gpu": 4}, runs=0))
        server.get(token="made-up")
        for query in sorted(queries):
            until(lambda query=query: is_answered(query), query)
        assert ask('muster_cluster_reachable{cluster="west"} == 0')

    names = re.findall(r"^# TYPE (muster_\w+)", server.get().text, re.MULTILINE)
    assert set(re.findall(r"`(muster_\w+)`", MANUAL)) == set(names)
