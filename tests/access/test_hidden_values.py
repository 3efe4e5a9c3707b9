"""Copied variables, credentials in `env` and `alerts` addresses stay out of what viewers read."""

import json
import re

import pytest
import yaml

from muster import Refused
from muster.model.job.credentials import is_credential
from muster.model.secrets import Mask
from tests.support.routes import operations

SETTINGS = {"MUSTER_OUTBOUND_HOSTS": "127.0.0.1:9"}
COPIED = {"HUB_TOKEN": "copied-8f3a1c", "PLAIN": "plain-8f3a1c"}
COPY = ("--env", "HUB_TOKEN", "--env", "PLAIN")
WRITTEN = {
    "alerts": "http://127.0.0.1:9/hook-77b2e0",
    "env": {"API_KEY": "written-77b2e0", "EPOCHS": "10"},
}
SHAPES = {
    "job": {"command": "true"},
    "array": {"command": "true", "array": 2},
    "schedule": {"command": "true", "schedule": "@yearly"},
    "roles": {"roles": {"a": {"command": "true", "env": {"DB": "pg://u:77b2e0@db"}}}},
    "workflow": {"jobs": [{"command": "true", "env": {"OWN": "8f3a1c"}, "hidden_env": ["OWN"]}]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_no_reply_to_a_viewer_or_an_admin_has_them(simulated_server, shape):
    server = simulated_server
    server.set_queues({"access": {"admins": {"users": ["boss"]}}})
    ann, boss = server.token("ann"), server.token("boss")
    file = server.installation.write("job.yaml", json.dumps(WRITTEN | SHAPES[shape]))
    env = COPIED | {"MUSTER_URL": server.url, "MUSTER_TOKEN": ann}
    job = server.installation.run("run", "-d", file, *COPY, env=env).stdout.strip()
    members = [each.id for each in server.operator.jobs(of=job)]

    def replies(token, method, paths):
        return "".join(f"\n{p} {server.request(token, method, p).text}" for p in sorted(paths))

    reads = [each for each in operations() if each.method == "GET" and "login" not in each.path]
    paths = {each.path_for(job=one) for each in reads for one in (job, *members)}
    actions = [f"/v1/jobs/{job}/{action}" for action in ("suspend", "resume", "cancel")]
    seen = replies(boss, "GET", paths) + replies(boss, "POST", actions)
    own = replies(ann, "GET", [f"/v1/jobs/{job}", f"/v1/jobs/{job}/file"])

    assert '"EPOCHS":"10"' in seen
    assert '"HUB_TOKEN":"***"' in seen
    assert not re.findall(r"\n(\S+) .*8f3a1c", seen + own)
    assert "77b2e0" not in seen
    assert "hook-77b2e0" in own


def test_a_task_and_its_rerun_get_copied_values_and_the_log_masks_a_credential(muster):
    script = "echo $HUB_TOKEN $PLAIN | tee -a seen; [ -e fixed ]"
    first = muster.run("run", "--name", "up", *COPY, "--", "sh", "-c", script, env=COPIED, code=1)
    (muster.directory / "fixed").touch()
    second = muster.run("rerun", "up")

    assert (muster.directory / "seen").read_text() == "copied-8f3a1c plain-8f3a1c\n" * 2
    assert first.stdout == second.stdout == "*** plain-8f3a1c\n"


def test_a_job_that_was_shown_does_not_run_with_stars_for_a_value(muster):
    shown = muster.run("run", "--dry-run", *COPY, "--", "true", env=COPIED).stdout

    with pytest.raises(Refused, match=r"env\.HUB_TOKEN: was hidden .* --env HUB_TOKEN"):
        muster.client.submit(yaml.safe_load(shown))
    muster.run("run", muster.write("again.yaml", shown), *COPY, env=COPIED)


def test_an_update_keeps_the_hidden_values(muster):
    service = {"health": {"every": 0.1}}
    job = {"name": "keeps", "command": "echo $PLAIN $V >>seen; sleep 600", "service": service}
    muster.run("run", "-d", muster.write("job.yaml", json.dumps(job)), *COPY, env=COPIED)
    muster.client.settle("keeps", 240)

    muster.run("update", "keeps", "-e", "V=2")

    assert (muster.directory / "seen").read_text() == "plain-8f3a1c\nplain-8f3a1c 2\n"


@pytest.mark.parametrize(
    ("value", "log", "shown"),
    [
        ("4821", "pin=4821.", "pin=***."),
        ("pw", "user:pw@host", "user:***@host"),
        ("{}", "{}", "***"),
        ('{\n "a": 1\n},\nab', '{ "a": 1 }, ab', "{ *** }, ***"),
        (" ", "a b", "a b"),
    ],
)
def test_a_secret_is_masked_however_short(value, log, shown):
    assert Mask([value]).hide(log.encode()).decode() == shown


def test_credentials_are_told_from_settings():
    credentials = "HF_TOKEN PGPASSWORD AWS_SECRET_ACCESS_KEY wandb_api_key DB_PASS SECRET_KEY_BASE"
    settings = "LR PATH MAX_TOKENS TOKENIZERS_PARALLELISM BYPASS RAY_AUTH_MODE"

    assert all(is_credential(name, "x") for name in credentials.split())
    assert not any(is_credential(name, "s3://bucket:9000/a@b") for name in settings.split())
