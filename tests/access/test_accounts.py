"""A shared server with --local does all that it does for a user under that user's Unix account."""

import pytest

from muster import InvalidInput, Refused
from muster.backends.local.accounts import prepare_work_root
from tests.support.accounts import TEAM, UIDS, User
from tests.support.installation import HOLD
from tests.support.shared import OPERATOR
from tests.support.waiting import until
from tests.support.wheels import OFFLINE, make_wheel

ANN, BOB = UIDS["ann"], UIDS["bob"]

pytestmark = pytest.mark.xdist_group("accounts")


@pytest.fixture(scope="module")
def server(local_server):
    return local_server


@pytest.fixture(scope="module")
def ann(server, machine):
    return User(server, machine, "ann")


@pytest.fixture(scope="module")
def bob(server, machine):
    return User(server, machine, "bob")


@pytest.fixture(scope="module")
def roots_file(machine):
    (path := machine.root / "only-for-root").write_text("the server's own words")
    path.chmod(0o600)
    return path


def test_a_task_has_its_submitters_account_and_nothing_of_the_servers(ann, bob):
    script = 'grep -E "^(Uid|Gid|CapEff)" /proc/self/status; id -G; echo "$USER $HOME" >/dev/stdout'

    seen = ann.output(f"{script}; env | grep -c OF_THE_SERVER || true").split()

    ids, no_capabilities = [str(ANN)] * 4, ["CapEff:", "0" * 16]
    assert seen[:12] == ["Uid:", *ids, "Gid:", *ids, *no_capabilities]
    assert seen[12:] == [str(ANN), str(TEAM), "ann", str(ann.home), "0"]
    assert bob.output("id -G") == f"{BOB}\n"


def test_members_and_jobs_without_a_submit_context_have_it_too(server, ann):
    script = {"command": "id -u >made; cat made; ls -ld . | cut -c1-10"}
    body = {"job": {"jobs": [{"name": "step", **script}]}}
    job = server.request(server.token("ann"), "POST", "/v1/jobs", json=body).json()["id"]

    assert ann.client.wait(job, timeout=240).state == "succeeded"
    assert ann.client.logs(job).split() == [str(ANN), "drwx------"]


@pytest.mark.parametrize(
    ("user", "reason"),
    [("nobody-here", "has no account"), ("Ann", "has no account"), ("printer", "of the system")],
)
def test_a_user_without_an_account_of_their_own_is_refused(server, user, reason):
    with pytest.raises(Refused, match=reason):
        server.as_user(user).submit(command="true")


def test_the_operators_jobs_do_not_run_as_root(server):
    with pytest.raises(Refused, match="root is an account of the system"):
        server.operator.submit(command="true")


def test_a_job_whose_account_was_removed_while_it_waited_does_not_start(server, machine):
    cy = User(server, machine, "cy")
    first = cy.submit(HOLD)
    second = cy.submit("touch ran", after=first.id)
    until(lambda: cy.client.status(first).state == "running")

    machine.set_accounts({name: uid for name, uid in UIDS.items() if name != "cy"})
    cy.write("release", "")

    assert "has no account 'cy'" in cy.client.wait(second, timeout=240).reason
    assert not (cy.home / "ran").exists()


def test_a_task_starts_only_in_a_directory_that_its_account_can_enter(ann, bob):
    (open_inside := ann.home / "open").mkdir(mode=0o777)

    job = bob.finish("ls", directory=open_inside)

    assert f"cannot use '{open_inside}': Permission denied" in job.reason


def test_checkpoints_are_their_owners_and_logs_and_the_supervisor_the_servers(server, ann, bob):
    saved = ann.output('cd "$MUSTER_CHECKPOINT_DIR"; echo 7 >step; echo "$PWD/step"', name="saves")
    assert ann.output('cat "$OLD/step"', checkpoints_of={"OLD": "saves"}) == "7\n"

    tries = f"cat {saved.strip()}; ls {server.installation.home.jobs}; kill -0 $PPID; true"
    errors = bob.output(tries)

    assert (errors.count("Permission denied"), errors.count("not permitted")) == (2, 1)


@pytest.mark.parametrize("tty", [False, True])
def test_exec_has_the_account_too(ann, tty):
    job, printed = ann.submit("sleep 600"), []
    until(lambda: ann.client.status(job).state == "running")
    script = f"echo $(id -u) $(id -G) $PWD >/dev/{'tty' if tty else 'stdout'}"

    code = ann.client.exec(job, ["sh", "-c", script], write=lambda _, d: printed.append(d), tty=tty)

    ann.client.cancel(job)
    assert (code, b"".join(printed).decode().strip()) == (0, f"{ANN} {ANN} {TEAM} {ann.home}")


def test_data_is_checked_and_copied_with_the_accounts_permissions(ann, bob, machine):
    anns = ann.write("data.txt", "rows\n")
    helpers = "for p in $(pgrep -u $USER -f muster.staging); do cat /proc/$p/environ; done >seen"
    fields = {"inputs": {"rows": str(anns)}, "outputs": {"result": "stored"}}

    ann.output(f'cp "$MUSTER_INPUT_ROWS" "$MUSTER_OUTPUT_RESULT/copy"; {helpers}', **fields)

    stored = ann.home / "stored" / "copy"
    assert (stored.read_text(), stored.stat().st_uid) == ("rows\n", ANN)
    assert "PWD=/" in (seen := (ann.home / "seen").read_text())
    assert "OF_THE_SERVER" not in seen
    with pytest.raises(Refused, match="access is denied"):
        bob.submit("true", inputs={"rows": str(anns)})
    storing = bob.finish("true", outputs={"result": str(machine.root / "planted")})
    assert "access is denied" in storing.reason
    assert not (machine.root / "planted").exists()


def test_packages_are_built_by_the_account_in_a_cache_of_its_own(ann, bob):
    make_wheel(ann.home / "wheels", "greeting", "1.0")
    index = OFFLINE | {"PIP_FIND_LINKS": str(ann.home / "wheels")}
    script = 'greeting && stat -c %u "$VIRTUAL_ENV" && echo "$VIRTUAL_ENV"'

    *_, hello, owner, directory = ann.output(script, pip=["greeting"], env=index).splitlines()

    assert (hello, owner) == ("hello", str(ANN))
    assert "Permission denied" in bob.output(f"ls {directory} || true")


def test_every_call_of_a_container_engine_is_the_accounts(ann, roots_file):
    """This engine only takes notes, and leaves a link where a task says why it failed."""
    script = f"""#!/bin/sh
        echo "$1 $(id -u) $*" | head -1 >>{ann.home}/calls
        [ "$1" = run ] || exit 0
        for word; do case $word in */work) ln -s {roots_file} "$word/cause" ;; esac; done
        exit 1"""
    ann.write("docker", script).chmod(0o755)
    path = {"PATH": f"{ann.home}:/usr/bin:/bin"}

    job = ann.finish("true", image="any", container="docker", shell=path)

    calls = [line.split(maxsplit=2) for line in (ann.home / "calls").read_text().splitlines()]
    verbs = "info", "run", "inspect", "kill", "rm"
    assert [call[:2] for call in calls] == [[verb, str(ANN)] for verb in verbs]
    assert f"--user {ANN}:{ANN}" in calls[1][2]
    assert "could not start its container" in job.reason


def test_local_needs_a_directory_that_all_can_enter_and_only_root_can_change(machine, tmp_path):
    for directory, complaint in (
        (machine.home("ann") / "work", f"other accounts can change {machine.home('ann')}"),
        (tmp_path / "work", "users cannot enter"),
        (machine.root / "home" / "work", "choose a directory outside it"),
    ):
        with pytest.raises(InvalidInput, match=complaint):
            prepare_work_root(directory, machine.root / "home")


def test_local_needs_a_token_that_its_users_cannot_read(server, machine):
    (token := server.installation.write("open", OPERATOR)).chmod(0o644)
    flags = "--listen", "127.0.0.1", "--token-file", token, "--local", machine.root / "work"

    assert "chmod 600" in server.installation.run("server", *flags, code=2).stderr
