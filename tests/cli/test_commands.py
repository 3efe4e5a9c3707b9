"""The commands that read, await and cancel, with their help and completion."""

import json
import re
import subprocess

import click
import pytest

from muster.cli.main import muster as root
from tests.support.installation import HOLD


def every_command(group=root, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


@pytest.mark.parametrize(
    ("path", "command"),
    [*every_command()],
    ids=lambda v: " ".join(v) if isinstance(v, tuple) else "",
)
def test_help_has_examples(path, command):
    shown = command.get_help(click.Context(command))
    assert f"muster {' '.join(path)}" in shown.partition("Examples:")[2]


def test_a_job_from_queued_to_cancelled(muster):
    running = muster.submit(f"echo hello; {HOLD}", name="first", resources={"gpu": 4})
    waiting = muster.submit("true", name="second", resources={"gpu": 1})
    muster.until_state(running, "running")

    table = muster.run("ls").stdout.splitlines()
    assert table[1].split()[:4] == [waiting.id, "second", waiting.queue, "queued"]
    assert table[2].split()[:4] == [running.id, "first", running.queue, "running"]
    assert [job["id"] for job in muster.json("ls", "--state", "queued")] == [waiting.id]
    assert "gpu=4/4" in muster.run("nodes").stdout
    assert muster.json("nodes")[0]["used"]["gpu"] == 4
    queue = next(q for q in muster.json("queues") if q["name"] == running.queue)
    assert (queue["running"], queue["waiting"]) == (1, 1)
    why = muster.json("why", "second")
    assert why["state"] == "queued"
    assert why["reason"] in muster.run("why", "second").stdout
    assert muster.run("wait", "first", "--timeout", "10ms", code=124).stderr.count("still running")

    ended = muster.json("cancel", "--wait", "first", "second")
    assert [job["state"] for job in ended] == ["cancelled"] * 2
    assert ended[1]["started_at"] is None
    assert "already finished" in muster.run("cancel", "first").stdout


def test_status_as_json_has_the_state_the_reason_and_the_tasks(muster):
    status = muster.json("status", muster.finish("exit 3").id)
    assert (status["state"], status["reason"]) == ("failed", "worker-0 exited with code 3")
    assert [(task["name"], task["exit_code"]) for task in status["tasks"]] == [("worker-0", 3)]


def test_a_name_stands_for_the_newest_job_and_a_typo_gets_a_suggestion(muster):
    for word in ("old", "new"):
        muster.finish(f"echo {word}", name="repeated")
    assert muster.run("logs", "repeated").stdout == "new\n"
    assert "did you mean 'repeated'?" in muster.run("logs", "repaeted", code=2).stderr
    assert "--task: " in muster.run("logs", "repeated", "--task", "worker-1", code=2).stderr
    assert "its last is 1" in muster.run("logs", "repeated", "--attempt", "2", code=2).stderr


def test_logs_as_json_has_an_object_for_each_line(muster):
    job = muster.finish("echo one; echo two", replicas=2)
    lines = muster.run("logs", job.id, "--task", "worker-1", "--json").stdout.splitlines()
    assert [*map(json.loads, lines)] == [
        {"task": "worker-1", "attempt": 1, "text": text} for text in ("one", "two")
    ]


def test_wait_succeeds_only_if_every_job_did(muster):
    good, bad = muster.submit("true"), muster.submit("exit 9")
    muster.run("wait", good.id)
    muster.run("wait", good.id, bad.id, code=9)


def test_a_tasks_escape_codes_do_not_reach_the_terminal_through_status(muster):
    job = muster.finish(r"printf '\033]0;title\007\033[2J[bold]text[/bold]\n'; exit 1")
    shown = muster.run("status", job.id).stdout
    assert "[bold]text[/bold]" in shown
    assert "\x1b" not in shown


def test_bash_completes_commands_flags_and_jobs(muster):
    muster.finish("true", name="completed-by-tab")

    def complete(*words):
        script = f"""
            eval "$(muster completion bash)"
            COMP_WORDS=(muster {" ".join(words)}) COMP_CWORD={len(words)}
            _muster_completion muster
            echo "${{COMPREPLY[@]}}"
        """
        return subprocess.check_output(["bash", "-c", script], env=muster.env, text=True).split()

    assert complete("stat") == ["status"]
    assert complete("run", "--fra") == ["--framework"]
    assert complete("logs", "completed") == ["completed-by-tab"]


def test_the_newest_job_is_the_default_and_shows_where_a_new_one_can_resume(muster):
    count = 'cd "$MUSTER_CHECKPOINT_DIR"; echo step >>steps; wc -l <steps'
    muster.finish(count)

    saved = re.search(r"saved in +(.*)", muster.run("status").stdout)[1]
    muster.finish(count, checkpoint_store=saved)

    assert "2" in map(str.strip, muster.run("logs").stdout.splitlines())


def test_a_sweep_whose_variable_no_shell_would_expand_is_pointed_out(muster):
    def warnings(*command):
        return muster.run("run", "--dry-run", "--grid", "LR=1,2", "--", *command).stderr

    assert "$LR stays as it is" in warnings("python", "train.py", "--lr=$LR")
    assert not warnings("sh", "-c", "python train.py --lr=$LR")
