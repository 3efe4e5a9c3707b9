"""The Task Execution Service, driven by py-tes, with tasks on this machine."""

import secrets
from pathlib import Path

import pytest
import requests
import tes

from tests.support.accounts import UIDS
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("protocols")

TASKS = "/ga4gh/tes/v1/tasks"
SLEEP = {"image": "a", "command": ["sleep", "600"]}


@pytest.fixture
def client(muster):
    muster.client.server()
    return tes.HTTPClient(muster.home.running_server().url, token=muster.home.token(), timeout=120)


def shell(script, **fields):
    return tes.Executor(image="alpine", command=["sh", "-c", script], **fields)


def run(muster, client, *executors, **fields):
    task = client.create_task(tes.Task(executors=list(executors), **fields))
    muster.wait(task)
    return client.get_task(task, view="FULL")


def test_executors_run_in_order_on_files_at_the_tasks_own_paths(muster, client, tmp_path):
    data, hostile = f"/data-{secrets.token_hex(4)}", 'it\'s "$HOME" `id` %s \\n é\n'
    (tmp_path / "tree/below").mkdir(parents=True)
    (tmp_path / "tree/below/a b").write_text("from a folder\n")
    (tmp_path / "link").symlink_to(muster.write("words", "pear\napple\n"))
    large = "é" * 128 * 1024
    inputs = [
        tes.Input(path=f"{data}/words", url=f"file://{tmp_path}/link"),
        tes.Input(path=f"{data}/tree", url=f"{tmp_path}/tree", type="DIRECTORY"),
        tes.Input(path="/tmp/it's", content=hostile),
        tes.Input(path="/etc/large", content=large),
    ]
    outputs = [
        tes.Output(path="/shared/sorted", url=f"file://{tmp_path}/out/renamed%20file"),
        tes.Output(path=f"{data}/tree", url=f"{tmp_path}/out/tree", type="DIRECTORY"),
        tes.Output(path="/made/*/?.txt", path_prefix="/made", url=f"{tmp_path}/out/some"),
    ]
    streams = {"stdin": f"{data}/words", "stdout": "/shared/sorted"}
    task = run(
        muster,
        client,
        tes.Executor(image="alpine", command=["sort"], **streams),
        shell("cat /tmp/it*; echo complaint >&2; exit 3", ignore_error=True),
        shell('printf %s "$PWD $TEXT"; [ -e /etc/passwd ] && wc -c </etc/large >&2',
              workdir="/new/place", env={"TEXT": hostile}, stderr="/shared/count"),
        shell(f"mkdir /made/x; touch /made/x/1.txt /made/x/22.txt; echo spoilt >{data}/words"),
        inputs=inputs, outputs=outputs, volumes=["/shared"], name="Sort: the words",
    )  # fmt: skip

    assert task.state == "COMPLETE", task.logs
    [log] = task.logs
    assert [(each.exit_code, each.stdout, each.stderr) for each in log.logs] == [
        (0, "apple\npear\n", ""),
        (3, hostile, "complaint\n"),
        (0, f"/new/place {hostile}", "262144\n"),
        (0, "", ""),
    ]
    stored = {str(p): p.stat().st_size for p in (tmp_path / "out").rglob("*") if p.is_file()}
    names = {"renamed file": 11, "tree/below/a b": 14, "some/x/1.txt": 0}
    assert stored == {f"{tmp_path}/out/{name}": size for name, size in names.items()}
    assert [(each.path, each.url, each.size_bytes) for each in log.outputs] == [
        ("/shared/sorted", outputs[0].url, 11),
        (f"{data}/tree/below/a b", f"{tmp_path}/out/tree/below/a b", 14),
        ("/made/x/1.txt", f"{tmp_path}/out/some/x/1.txt", 0),
    ]
    assert (tmp_path / "words").read_text() == "pear\napple\n"
    assert not any(Path(path).exists() for path in (data, "/etc/large", "/tmp/it's"))
    assert list((muster.home.jobs / task.id).glob("root.*")) == []
    assert muster.client.status(task.id).name == "Sort-the-words"

    basic, minimal = (client.get_task(task.id, view=view) for view in ("BASIC", "MINIMAL"))
    assert (task.inputs[2].content, basic.inputs[2].content) == (hostile, None)
    assert (basic.name, basic.executors, basic.outputs) == (task.name, task.executors, outputs)
    assert [basic.logs[0].logs[1].stdout, basic.logs[0].system_logs] == [None, None]
    assert minimal.as_dict() == {"id": task.id, "state": "COMPLETE"}


def test_an_executors_failure_is_told_from_the_systems(muster, client, tmp_path):
    failed = run(muster, client, shell("echo why >&2; exit 74"), shell("echo never"))
    assert failed.state == "EXECUTOR_ERROR"
    assert [(each.exit_code, each.stderr) for each in failed.logs[0].logs] == [(74, "why\n")]

    for files, problem in [
        ({"inputs": [tes.Input(path="/a", url=f"{tmp_path}/a")]}, f"{tmp_path}/a does not exist"),
        ({"outputs": [tes.Output(path="/b", url=f"{tmp_path}/b")]}, "no executor made the output"),
    ]:
        task = run(muster, client, shell("true"), **files)
        assert task.state == "SYSTEM_ERROR"
        assert problem in "\n".join(task.logs[0].system_logs)


def test_cancelling_stops_the_executor_and_keeps_what_it_wrote(muster, client):
    resources = tes.Resources(cpu_cores=2, ram_gb=0.5, backend_parameters={"GPU": "1", "Vm": "D64"})
    executors = [shell("echo so far; echo ready >&2; sleep 600", ignore_error=True), shell("true")]
    task = client.create_task(tes.Task(executors=executors, resources=resources, volumes=["/v"]))
    until(lambda: "ready\n" in muster.client.logs(task), "the executor")
    until(lambda: client.get_task(task).state == "RUNNING", "its start to be stored")

    client.cancel_task(task)

    assert muster.wait(task).resources == {"cpu": 2, "memory": "512Mi", "gpu": 1}
    task = client.get_task(task, view="FULL")
    assert (task.state, [each.stdout for each in task.logs[0].logs]) == ("CANCELED", ["so far\n"])
    assert task.resources.backend_parameters == {"GPU": "1"}
    assert "'Vm' is unknown" in task.logs[0].system_logs[0]


def test_a_password_is_a_token_and_tasks_are_their_owners(shared):
    ann = tes.HTTPClient(shared.url, user="anyone", password=shared.token("ann"), timeout=120)
    bob = tes.HTTPClient(shared.url, token=shared.token("bob"), timeout=120)
    own_paths = shell("id -u >/v/me; cat /v/me >&2; sleep 600")
    task = ann.create_task(tes.Task(executors=[own_paths], volumes=["/v"]))
    until(lambda: f"{UIDS['ann']}\n" in shared.operator.logs(task), "ann's task")
    assert ann.get_service_info().type["version"] == "1.1.0"
    assert [each.id for each in ann.list_tasks().tasks] == [task]
    assert bob.list_tasks().tasks == []
    stranger = tes.HTTPClient(shared.url, user="a", password="guess")
    elsewhere = tes.Resources(backend_parameters={"queue": "ann"})
    for refused, status in [
        (lambda: bob.get_task(task), 404),
        (lambda: bob.cancel_task(task), 404),
        (lambda: bob.create_task(tes.Task(executors=[shell("true")], resources=elsewhere)), 422),
        (lambda: bob.get_task(shared.as_user("bob").submit(command="true", directory="/").id), 404),
        (lambda: stranger.get_task(task), 401),
    ]:
        with pytest.raises(requests.HTTPError, match=str(status)):
            refused()
    ann.cancel_task(task)
    [entry] = shared.operator.audit(action="cancel_tes_task", user="ann")
    assert (entry.target, entry.outcome) == (task, "done")


def test_lists_are_filtered_and_paged(shared):
    token = shared.token("cy")

    def create(name, **tags):
        task = {"name": name, "tags": tags, "executors": [SLEEP]}
        return shared.request(token, "POST", TASKS, json=task).json()["id"]

    def listed(**query):
        pages, query = [], query | {"page_token": "", "view": "BASIC"}
        while query["page_token"] is not None:
            page = shared.request(token, "GET", TASKS, params=query).json()
            pages.append([task["name"] for task in page["tasks"]])
            query["page_token"] = page.get("next_page_token")
        return pages

    first = create("align 1", run="x", step="")
    create("Align 2", run="y"), create("align%", run="x", absent=None), create("merge")
    shared.operator.wait(shared.operator.cancel(first))

    assert listed(page_size=2) == [["merge", "align%"], ["Align 2", "align 1"]]
    assert listed(name_prefix="align") == [["align%", "align 1"]]
    assert listed(name_prefix="align%") == [["align%"]]
    assert listed(state="CANCELED") == [["align 1"]]
    assert listed(state="PREEMPTED") == [[]]
    assert listed(tag_key="run", tag_value="x", page_size=1) == [["align%"], ["align 1"]]
    assert listed(tag_key=["run", "step"], tag_value="x") == [["align 1"]]
    assert listed(tag_key="run") == [["align%", "Align 2", "align 1"]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"executors": []}, "executors: "),
        ({"executors": [{"command": ["a"]}]}, "executors[0].image: this field is required"),
        ({"inputs": [{"path": "a", "url": "/a"}]}, "inputs[0].path: 'a' must be an absolute"),
        ({"inputs": [{"path": "/a"}]}, "inputs[0].url: give this or `content`"),
        ({"inputs": [{"path": "/a", "url": "a"}]}, "inputs[0].url: 'a' is neither"),
        ({"inputs": [{"path": "/a", "url": "s3://a:b@c/d"}]}, "inputs[0].url: has a password"),
        ({"inputs": [{"path": "/a", "content": "a" * 2**20}]}, "give large inputs a `url`"),
        ({"outputs": [{"path": "/a", "url": "s3://bucket"}]}, "must end in the file's name"),
        ({"outputs": [{"path": "/a/*", "url": "/a", "path_prefix": "/b"}]}, "path_prefix: "),
        ({"volumes": ["/muster/state"]}, "volumes[0]: /muster is Muster's own"),
        ({"resources": {"cpu_cores": 9999}}, "resources.cpu_cores: "),
        ({"resources": {"backend_parameters": {"timeout": "x"}}}, "backend_parameters.timeout: "),
        (
            {"resources": {"backend_parameters": {"gpus": "1"}, "backend_parameters_strict": True}},
            "did you mean 'gpu'",
        ),
    ],
)
def test_a_wrong_task_is_explained_at_its_own_field(shared, fields, message):
    task = {"executors": [{"image": "a", "command": ["a"]}]} | fields
    reply = shared.request(shared.token("bob"), "POST", TASKS, json=task)
    assert reply.status_code in (400, 422)
    assert message in reply.json()["message"]
