"""A shared server uses its own network for a user only as its operator allows."""

import asyncio
from types import SimpleNamespace

import pytest

from muster.api.jobs import preflight
from muster.backends.registry import cluster_backend
from muster.backends.router import BackendRouter
from muster.home import Home
from muster.model.auth.egress_policy import EgressPolicy, parse_destinations, parse_ports
from muster.model.auth.settings import AccessSettings
from muster.model.cluster import ClusterSpec
from muster.model.errors import Forbidden, InvalidInput, Refused
from tests.support.accounts import User
from tests.support.backends import services_in
from tests.support.jobs import resolved
from tests.support.listener import Listener
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("accounts")

HOSTS = parse_destinations("Hooks.example.org, *.chat.example.org store.example.org:9000")


@pytest.mark.parametrize(
    ("url", "verdict"),
    [
        ("https://hooks.example.org/a?b=c", True),
        ("http://name:word@HOOKS.example.org:80", True),
        ("https://a.b.chat.example.org/", True),
        ("http://store.example.org:9000/", True),
        ("https://store.example.org/", False),
        ("https://hooks.example.org:8443/", False),
        ("https://notchat.example.org/", False),
        ("https://hooks.example.org.example.net/", False),
        ("https://hooks.example.org@example.net/", False),
        ("https://example.net\\@hooks.example.org/", False),
        ("https://example.net#@hooks.example.org/", False),
        ("ftp://hooks.example.org/", False),
    ],
)
def test_only_an_address_on_a_listed_host_is_allowed(url, verdict):
    assert EgressPolicy("root", HOSTS).allows("ann", url) is verdict


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("MUSTER_OUTBOUND_HOSTS", "https://hooks.example.org"),
        ("MUSTER_OUTBOUND_HOSTS", "*"),
        ("MUSTER_SERVICE_PORTS", "9099-9000"),
    ],
)
def test_a_wrong_setting_is_named(name, written):
    with pytest.raises(InvalidInput, match=name):
        AccessSettings.read({name: written})


def test_a_service_opens_only_a_port_that_the_operator_offers():
    def check(policy, user="ann", **service):
        policy.check(user, resolved({"command": "x", "ports": ["a"], "service": service}))

    closed, offering = (
        EgressPolicy("root"),
        EgressPolicy("root", service_ports=parse_ports("9000-9099")),
    )
    check(closed)
    check(closed, "root", listen=80)
    check(offering, listen=9099, host="0.0.0.0")
    for wish in ({"listen": 443}, {"host": "0.0.0.0"}):
        with pytest.raises(Refused, match="MUSTER_SERVICE_PORTS"):
            check(closed, **wish)
        with pytest.raises(Refused, match="from 9000 to 9099"):
            check(offering, **wish)


def test_a_job_alerts_only_an_allowed_host(local_server, machine, allowed):
    ann = User(local_server, machine, "ann")
    with Listener() as other:
        step = {"name": "step", "command": "false", "alerts": other.url}
        for job in (step, {"jobs": [step]}):
            with pytest.raises(Refused, match="MUSTER_OUTBOUND_HOSTS"):
                ann.submit(**job)

        job = ann.finish("false", alerts=f"{allowed.url}/hook")

        until(lambda: any(job.id in request for request in allowed.heard), "the alert")
        assert other.heard == []


def test_only_the_operator_names_a_kubeconfig(local_server, tmp_path):
    local_server.set_queues({"access": {"admins": {"users": "olga"}}})
    cluster = {"name": "east", "kubeconfig": str(tmp_path / "absent")}

    with pytest.raises(Forbidden, match="only the operator"):
        local_server.as_user("olga").apply_cluster(cluster)
    local_server.set_queues({})


def test_a_pods_input_is_checked_only_at_an_allowed_host_and_with_the_jobs_keys(
    tmp_path, monkeypatch
):
    pytest.importorskip("kubernetes_asyncio", reason="needs the `kubernetes` extra")
    cluster = cluster_backend(ClusterSpec(name="east"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "THE-SERVERS-KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-servers-secret")
    with Listener() as listed, Listener() as other:
        egress = EgressPolicy("root", parse_destinations(listed.address))
        given = services_in(Home(tmp_path), egress=egress)
        backends = BackendRouter(given, cluster(given, ClusterSpec(name="east"), ""))

        def check(endpoint, key="THE-JOBS-KEY", name="rows"):
            env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": key}
            env |= {"AWS_SECRET_ACCESS_KEY": "the-jobs-secret", "NAME": name}
            job = {
                "command": "x",
                "image": "any",
                "env": env,
                "inputs": {"rows": "s3://data/${NAME}"},
            }
            services = SimpleNamespace(backends=backends)
            asyncio.run(preflight.check(services, resolved(job), None, "ann"))

        check(other.url)
        check(listed.url, key="")
        check(listed.url, name=f"rows::{other.url}/rows")
        assert (listed.heard, other.heard) == ([], [])

        with pytest.raises(Refused, match="does not exist"):
            check(listed.url)
        assert all("Credential=THE-JOBS-KEY/" in request for request in listed.heard)
