"""Bad input exits with 2, names the place and the fix, and stores nothing."""

import pytest

BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghijk", "bcdefghijkl", strict=True)
)

FILES = {
    "misspelt field": (
        "roles:\n  worker:\n    command: ls\n    replcas: 2",
        "job.yaml:4: roles.worker.replcas: unknown field; did you mean 'replicas'?",
    ),
    "misspelt shorthand": (
        "command: ls\nreplcas: 2",
        "job.yaml:2: replcas: unknown field; did you mean 'replicas'?",
    ),
    "duplicate key": (
        "command: ls\nretries: 1\nretries: 2",
        "job.yaml:3: retries: is given twice, first on line 2",
    ),
    "negative count": ("command: ls\nreplicas: -1", "job.yaml:2: replicas: '-1' is negative"),
    "absurd count": (
        "command: ls\nreplicas: 1000000000",
        "job.yaml:2: replicas: must be from 1 to 100,000",
    ),
    "too many for here": (
        "command: ls\nreplicas: 50000",
        "job.yaml:2: replicas: a job on this machine",
    ),
    "milli-bytes": (
        "command: ls\nresources:\n  memory: 512m",
        "job.yaml:3: resources.memory: '512m' means",
    ),
    "no unit": ("command: ls\nresources: {memory: 8}", "did you mean 8Gi?"),
    "never fits": ("command: ls\nresources:\n  gpu: 9", "job.yaml:3: resources.gpu:"),
    "path in a name": (
        "name: ../../etc\ncommand: ls",
        "job.yaml:1: name: '../../etc' is not allowed",
    ),
    "shell in a role": (
        "roles:\n  a;rm:\n    command: ls",
        "job.yaml:2: roles.a;rm: 'a;rm' is not allowed",
    ),
    "unknown framework": (
        "command: ls\nframework: pytroch",
        "job.yaml:2: framework: 'pytroch' is not known; did you mean 'pytorch'?",
    ),
    "unknown dependency": (
        "command: ls\nafter:\n  - nothing-of-that-name",
        "job.yaml:3: after[0]: no job has",
    ),
    "no command": ("name: idle", "job.yaml:1: command: say what to run"),
    "tabs": ("roles:\n\tworker: {}", "indent with spaces, not tabs"),
    "alias bomb": (BOMB, "aliases expand to more than the limit"),
    "deep nesting": ("command: " + "[" * 200 + "]" * 200, "nested deeper than the limit"),
    "endless nesting": ("command: " + "[" * 100_000, "job.yaml:1: is n"),
    "oversized": ("command: ls\n" + "# padding\n" * 500_000, "larger than the limit of 4Mi"),
    "empty": ("\n", "job.yaml: is empty"),
    "a list": ("- ls", "job.yaml:1: expected fields"),
}

COMMANDS = [
    (["run"], "give a job file, or a command"),
    (["run", "train.py"], "try `muster run -- python train.py`"),
    (["run", "python", "train.py"], "put `--` before a command"),
    (["run", "missing.yaml"], "missing.yaml: cannot read it"),
    (["run", "--replcas", "2", "--", "ls"], "--replicas"),
    (["run", "-n", "0", "--", "ls"], "--replicas: must be from 1"),
    (["run", "--memory", "512m", "--", "ls"], "did you mean 512Mi?"),
    (["run", "--gpu", "1.5", "--", "ls"], "--gpu: ask for whole GPUs"),
    (["run", "--gpu", "9", "--", "ls"], "--gpu: "),
    (["run", "--timeout", "soon", "--", "ls"], "--timeout: 'soon' is not a duration"),
    (["run", "--retries", "-1", "--", "ls"], "--retries: "),
    (["run", "--name", "$(reboot)", "--", "ls"], "--name: '$(reboot)' is not allowed"),
    (["run", "--name", "", "--", "ls"], "--name: '' is not allowed"),
    (["run", "--env", "NOT_SET_ANYWHERE", "--", "ls"], "write NAME=VALUE"),
    (["run", "--env", "MUSTER_RANK=1", "--", "ls"], "Muster sets this variable"),
    (["run", "--port", "8080", "--", "ls"], "--port: ports have names"),
    (["run", "--", ""], "the command is empty"),
    (["run", "--", "echo", b"caf\xe9"], "not valid UTF-8"),
    (["stauts", "x"], "did you mean 'status'?"),
    (["status", "../server"], "no job has the id or name"),
    (["wait", "x", "--timeout", "1:30"], "--timeout: '1:30' is ambiguous"),
    (["ls", "--state", "runing"], "running"),
]


def assert_refused(muster, arguments, message):
    before = list(muster.client.jobs(limit=1))
    done = muster.run(*arguments, code=2)
    assert message in done.stderr
    assert done.stdout == ""
    assert list(muster.client.jobs(limit=1)) == before


@pytest.mark.parametrize("fault", FILES)
def test_a_wrong_file(muster, fault):
    text, message = FILES[fault]
    (muster.directory / "job.yaml").write_text(text)
    assert_refused(muster, ["run", "job.yaml"], message)


@pytest.mark.parametrize(("arguments", "message"), COMMANDS, ids=lambda value: repr(value)[:50])
def test_a_wrong_command(muster, arguments, message):
    assert_refused(muster, arguments, message)


def test_validate_knows_a_cluster_file(install):
    muster = install()
    muster.write("good.yaml", "name: hpc\nslurm: {ssh: login}")
    muster.write("bad.yaml", "name: hpc\nslurm: {shh: login}")

    assert muster.run("validate", "good.yaml").stdout == "good.yaml: a valid cluster file for hpc\n"
    assert "bad.yaml:2: slurm.shh" in muster.run("validate", "bad.yaml", code=2).stderr


def test_validate_reports_every_problem_of_every_file_with_no_server(install):
    muster = install()
    muster.write("good.yaml", "command: ls")
    muster.write("bad.yaml", "command: ls\nretires: 1\ntimeout: later")
    good, bad = muster.json("validate", "good.yaml", "bad.yaml", code=2)
    assert good["valid"]
    assert sorted((p["line"], p["field"]) for p in bad["problems"]) == [
        (2, "retires"),
        (3, "timeout"),
    ]
    assert not muster.home.path.exists()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MUSTER_LOCAL_RESOURCES": "cpu=4,memory=8"}, "MUSTER_LOCAL_RESOURCES: memory:"),
        ({"MUSTER_LOCAL_RESOURCES": "lots"}, "like cpu=64,memory=64Gi,gpu=8"),
        ({"MUSTER_LOG_LIMIT": "big"}, "MUSTER_LOG_LIMIT: "),
        ({"MUSTER_URL": "localhost:8700"}, "MUSTER_URL: "),
    ],
)
def test_a_wrong_environment_variable(install, variables, message):
    assert message in install().run("ls", env=variables, code=2).stderr
