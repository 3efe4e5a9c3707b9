"""The Helm chart, installed on a test bed and used through its Service."""

import base64
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

import muster
from tests.support import image
from tests.support.certificates import self_signed
from tests.support.installation import CHECKOUT
from tests.support.kubernetes import HUB, IMAGE, SMALL, TOOLS, Space
from tests.support.postgres import Postgres
from tests.support.waiting import until

CHART = CHECKOUT / "deploy/helm/muster"
BUILT = os.environ.get("MUSTER_TEST_SERVER_IMAGE")  # an archive of deploy/Containerfile's image
TASK = {"image": IMAGE, "resources": SMALL, "grace": 1}
SIGN_IN = {
    "publicUrl": "https://muster.invalid",
    "oidc": {"issuer": "https://id.invalid", "clientId": "muster", "secret": "oidc"},
}


class Release:
    """The server's namespace is under the strictest policy."""

    def __init__(self, cluster, folder, stack):
        self.bed, self.folder, self._stack = cluster.bed, folder, stack
        self.system, self.jobs = (stack.enter_context(closing(Space(cluster))) for _ in range(2))
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.system.patch("namespaces", self.system.name, {"metadata": {"labels": restricted}})
        self.values = {
            "image": "muster:local",
            "resources": {"requests": SMALL},
            "cluster": {"namespace": self.jobs.name, "helper_image": IMAGE},
        }

    def namespace(self):
        return self._stack.enter_context(closing(Space(self.system.cluster)))

    def helm(self, *arguments, **options):
        directories = [
            f"HELM_{kind}_HOME={self.folder}/helm" for kind in ("CACHE", "CONFIG", "DATA")
        ]
        command = "env", *directories, "helm", "--namespace", self.system.name
        return self.bed.run(*command, *arguments, **options)

    def load_image(self):
        if BUILT:
            self.bed.script("load", BUILT)
        else:
            image.write_root(root := self.folder / "image")
            self.bed.load("muster:local", root)

    def apply(self, **values):
        self.values |= values
        arguments = "upgrade", "--install", "--wait", "muster", CHART, "--values", "-"
        self.helm(*arguments, input=yaml.safe_dump(self.values))

    def secret(self, name, data):
        self.system.create("secrets", name, stringData=data)
        return name

    def volume(self, mode):
        """Returns its folder, and the spec of a claim that it meets."""
        (folder := self.bed.folder / self.system.name).mkdir()
        os.chown(folder, 10001, 10001)  # a real provisioner's volume would take the pod's fsGroup
        size, kind = {"storage": "50Gi"}, {"accessModes": [mode], "storageClassName": folder.name}
        spec = kind | {"capacity": size, "hostPath": {"path": str(folder)}}
        self.system.create("persistentvolumes", folder.name, spec=spec)
        return folder, kind | {"resources": {"requests": size}}

    def database(self):
        postgres = self._stack.enter_context(Postgres(unix_socket_directories="."))
        socket = postgres.folder / f"data/.s.PGSQL.{postgres.port}"
        self._stack.enter_context(self.bed.leading_out(postgres.port, socket))
        return self.secret("database", {"url": postgres.new_database().replace("127.0.0.1", HUB)})

    def certificate(self):
        files = map(Path, self_signed(self.folder))
        return self.secret("tls", {file.name: file.read_text() for file in files})

    def connect(self):
        port = self._stack.enter_context(self.bed.leading_in(f"muster.{self.system.name}.svc:8700"))
        trusted = "tlsSecret" in self.values and str(self.folder / "tls.crt")
        self.url = f"{'https' if trusted else 'http'}://127.0.0.1:{port}"
        token = self.system.get("secrets", "muster")["data"]["token"]
        self.token = base64.b64decode(token).decode()
        client = muster.Client(self.url, self.token, ca_file=trusted or None, patience=120)

        def answers():
            with suppress(muster.Unavailable):
                return client.clusters()

        until(answers, "the Service")
        return self._stack.enter_context(client)

    def servers(self):
        """The names of their pods, by address."""
        return {p["status"].get("podIP"): p["metadata"]["name"] for p in self.system.list("pods")}


@pytest.fixture
def release_on(tmp_path):
    """Makes a release that is still to be installed."""
    with ExitStack() as stack:
        yield lambda cluster: Release(cluster, tmp_path, stack)


@pytest.fixture
def release(second_cluster, release_on):
    return release_on(second_cluster)


@contextmanager
def steady_jobs(client, folder):
    """Runs one job after another, and then checks that each ran once."""
    done = threading.Event()

    def submit():
        while True:
            last = done.is_set()
            job = client.submit(command="sleep 2; cat greeting", directory=folder, **TASK)
            job = client.wait(job, timeout=240)
            assert (job.state, job.earlier_attempts) == ("succeeded", ()), job
            assert client.logs(job) == "hello\n"
            if last:
                return

    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(submit)
        try:
            yield
        finally:
            done.set()
        submitting.result()


def leader(client):
    return next((urlsplit(each.url).hostname for each in client.replicas() if each.leads), None)


@pytest.mark.timeout(900)
def test_three_replicas_lose_their_leader_and_are_upgraded_with_no_task_interrupted(
    release, tmp_path
):
    system, jobs = release.system, release.jobs
    (work := tmp_path / "work").mkdir()
    (work / "greeting").write_text("hello\n")
    archive, claim = release.volume("ReadWriteMany")
    system.create("persistentvolumeclaims", "logs", spec=claim)
    release.secret("oidc", {"client-secret": "unused"})
    release.load_image()
    former, deleted = (release.namespace() for _ in range(2))
    release.apply(
        namespaces=[former.name, deleted.name],
        queues={"template": {"pods": {"namespaces": [former.name]}}},
        enforce=True,
        database={"secret": release.database()},
        tlsSecret=release.certificate(),
        archive={"claim": "logs"},
        **SIGN_IN,
    )
    client = release.connect()
    first_servers = release.servers()

    assert {urlsplit(each.url).hostname for each in client.replicas()} == first_servers.keys()
    assert len(first_servers) == 3
    options = httpx.get(f"{release.url}/auth/options", verify=False, trust_env=False, timeout=120)
    assert options.json()["login_url"] == "https://muster.invalid/auth/login"
    assert [each.check for each in client.doctor() if each.problem] == ["keeps checkpoints"]
    with pytest.raises(muster.Refused, match="needs one; give `image`"):
        client.submit(command="true", directory=work)

    fields = {"directory": work, **TASK}
    staged = client.submit(command="cat $MUSTER_INPUT_A", inputs={"a": "greeting"}, **fields)
    count = "i=0; until [ -e stop ]; do echo $((i += 1)); sleep 1; done"
    lasting = client.submit(command=count, **fields)
    assert client.wait(staged, timeout=240).state == "succeeded"
    until(lambda: client.logs(lasting), "the lasting job")

    left_behind = client.submit(command="sleep 900", pod={"namespace": former.name}, **fields)
    until(lambda: former.pods(left_behind), "a pod in the namespace that is to be taken out")
    with pytest.raises(muster.Conflict, match="the chart's `queues`"):
        client.apply_queues({})

    with steady_jobs(client, work):
        deposed = until(lambda: leader(client), "a leader")
        system.delete("pods", first_servers[deposed])
        until(lambda: leader(client) not in (None, deposed), "the next leader")
        release.apply(cluster=release.values["cluster"] | {"weight": 2}, namespaces=[deleted.name])
        until(lambda: client.clusters()[0].spec.get("weight") == 2, "a new replica to lead")

    client.cancel(left_behind)
    until(lambda: not former.list("pods"), "the pod in the former namespace to go")
    deleted.delete("namespaces", deleted.name)

    client.exec(lasting, ["touch", "stop"], write=print)
    lasting = client.wait(lasting, timeout=240)
    assert (lasting.state, lasting.earlier_attempts) == ("succeeded", ())
    lines = client.logs(lasting).split()
    assert lines == [str(number + 1) for number in range(len(lines))]
    assert client.logs(staged).endswith("hello\n")
    assert list(archive.glob(f"muster/logs/{staged.id}/*/*.gz"))
    budget = system.get("poddisruptionbudgets", "muster")["status"]
    assert budget["desiredHealthy"] == 2

    role = jobs.get("roles", f"muster:{system.name}")
    rules = [rule for rule in role["rules"] if rule["resources"] != ["pods/log"]]
    jobs.patch("roles", f"muster:{system.name}", {"rules": rules})
    complaint = f"may not get pods/log in namespace {jobs.name}"
    until(lambda: complaint in [each.problem for each in client.doctor()], "the complaint")

    abandoned = client.submit(command="sleep 600", ports=["http"], **fields)
    until(lambda: jobs.pods(abandoned), "a pod to leave behind")
    release.helm("uninstall", "--wait", "muster")
    until(lambda: not jobs.list("pods") and not system.list("pods"), "every pod to go")
    assert jobs.list("services") == jobs.list("roles") == []


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_one_server_keeps_its_jobs_on_a_claim_through_an_upgrade(release):
    folder, _ = release.volume("ReadWriteOnce")
    release.load_image()
    release.apply(storage={"className": folder.name})
    client = release.connect()
    job = client.submit(command="echo up; sleep 600", pod={"ship_code": False}, **TASK)
    until(lambda: client.logs(job), "its first line")

    release.apply(cluster=release.values["cluster"] | {"weight": 2})

    until(lambda: client.clusters()[0].spec.get("weight") == 2, "the new server")
    job = client.status(job)
    assert (job.state, job.earlier_attempts, client.logs(job)) == ("running", (), "up\n")
    release.helm("uninstall", "--wait", "muster")


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_an_operator_sets_up_a_team_adds_a_cluster_and_drains_a_node(
    cluster, second_cluster, release_on, install
):
    """The steps of docs/kubernetes-install.md."""
    main, west, shell = release_on(cluster), release_on(second_cluster), install()
    west.apply(accessOnly=True)
    command = west.helm("get", "notes", "muster").stdout.partition("\n\n")[2]
    kubeconfig = west.bed.run("sh", "-c", command).stdout.replace(":6443", ":7443")
    with closing(Space(cluster)) as team, main.bed.leading_out(7443, west.bed.folder / "api.sock"):
        main.load_image()
        main.apply(
            database={"secret": main.database()},
            namespaces=[team.name],
            kubeconfigSecret=main.secret("kubeconfigs", {"west": kubeconfig}),
        )
        client = main.connect()

        def say(line, token=main.token, **options):
            env = {"MUSTER_URL": main.url, "MUSTER_TOKEN": token}
            return shell.run(*line.split(), env=env, **options).stdout

        nodes = {p["status"]["podIP"]: p["spec"]["nodeName"] for p in main.system.list("pods")}
        assert len(set(nodes.values())) == 3

        access = {"submitters": {"groups": ["vision"]}}
        queue = {"name": "vision", "pods": {"namespace": team.name}, "access": access}
        shell.write("queues.yaml", yaml.safe_dump({"queues": [queue]}))
        say("queues apply queues.yaml")
        assert f"takes a plain job's pod in namespace {team.name}" in say("doctor")
        ann = say("tokens create --user ann --group vision").strip()
        job = say(f"run -d --queue vision --image {IMAGE} --cpu 10m --grace 1 -- sleep 900", ann)
        until(lambda: client.status(job.strip()).state == "running", "Ann's job")
        [pod] = team.list("pods")

        node = pod["spec"]["nodeName"]
        say(f"nodes drain {node}@main --deadline 2s")
        until(lambda: client.check_node(f"{node}@main").may_go_down, "the node to be free")
        team.change_node(node, unschedulable=True)
        servers = "--pod-selector=app.kubernetes.io/name=muster"
        main.bed.run("kubectl", "drain", node, "--delete-emptydir-data", servers)
        moved = until(lambda: (s := client.status(job.strip())).state == "running" and s, "a move")
        assert (moved.tasks[0].node != f"{node}@main", moved.retries_used) == (True, 0)
        say(f"nodes resume {node}@main")

        client.wait(client.cancel(moved), timeout=240)
        client.apply_queues({})
        flags = f"--namespace {west.jobs.name} --helper-image {IMAGE}"
        say(f"clusters add west --kubeconfig /etc/muster/kubeconfigs/west {flags}")
        say("doctor")
        far = client.submit(
            command="ls", select={"cluster": "west"}, directory=shell.directory, **TASK
        )
        assert client.logs(client.wait(far, timeout=240)) == "queues.yaml\n"
        say("clusters remove west --evict")
        for each in (west, main):
            each.helm("uninstall", "--wait", "muster")
        assert main.system.get("secrets", "muster")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("databse.secret=a", "databse"),
        ("oidc.issuer=https://id.invalid", "sign-in needs all of"),
        ("archive.url=s3://a,archive.claim=b", "not both"),
        ("cluster.namespace=default", "jobs may not share the server's namespace"),
    ],
)
def test_wrong_values_are_named(values, words):
    assert words in rendered(values).stderr


def test_without_a_database_there_is_one_server_with_a_claim():
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered("replicas=3").stdout)}

    spec = objects["StatefulSet"]["spec"]
    assert (spec["replicas"], len(spec["volumeClaimTemplates"])) == (1, 1)
    assert not objects.keys() & {"Deployment", "PodDisruptionBudget"}


def test_access_alone_is_an_account_with_its_rights_and_a_token():
    kinds = {each["kind"] for each in yaml.safe_load_all(rendered("accessOnly=true,image=").stdout)}

    permissions = {"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"}
    assert kinds == {"ServiceAccount", "Secret", *permissions}


def test_monitoring_carries_the_rules_and_the_dashboard_unchanged():
    output = rendered("monitoring.enabled=true,monitoring.tokenSecret=viewer,tlsSecret=tls").stdout
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(output)}
    files = CHECKOUT / "deploy/monitoring"

    [endpoint] = objects["PodMonitor", "muster"]["spec"]["podMetricsEndpoints"]
    assert (endpoint["port"], endpoint["scheme"]) == ("api", "https")
    rules = yaml.safe_load((files / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "muster"]["spec"] == rules
    dashboard = (files / "dashboard.json").read_text()
    assert objects["ConfigMap", "muster-dashboard"]["data"] == {"muster.json": dashboard}


def rendered(values):
    if not (helm := TOOLS / "helm").exists():
        pytest.skip("needs Helm: run .ci/install-kubernetes")
    command = [helm, "template", "muster", CHART, "--namespace=default", f"--set=image=a,{values}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_chart_has_the_packages_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == muster.__version__
