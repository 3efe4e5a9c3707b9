"""Secrets reach local tasks, and nothing else."""

import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import NotFound, Refused
from muster.backends.secrets import FileSecretStore, Secrets
from muster.home import Home
from muster.model.secrets import Mask
from tests.support.files import files_holding
from tests.support.installation import HOLD

VALUE = 'it\'s $(a) "secret" 8f3a1c'


def test_a_task_gets_the_value_and_no_reply_or_other_file_has_it(install):
    muster = install()
    muster.run("secrets", "set", "hub", input=f"{VALUE} \r\n\n")
    leak = 'printf %s "$TOKEN" >seen; echo "token=$TOKEN"; exit 1'

    done = muster.run("run", "--secret", "TOKEN=hub", "--", "sh", "-c", leak, code=1)

    assert (muster.directory / "seen").read_text() == VALUE
    assert done.stdout == "token=***\n"
    replies = [muster.json("status", "sh"), muster.json("ls"), muster.json("secrets")]
    assert "8f3a1c" not in json.dumps(replies)
    [(holder, mode)] = files_holding("8f3a1c", muster.home.path).items()
    assert (holder.suffix, mode) == (".secret", 0o600)


def test_secrets_are_listed_replaced_and_removed(install):
    muster, key = install(), "-----BEGIN-----\nabc\n-----END-----\n"
    muster.run("secrets", "set", "KEY", "--from-env", "OLD", env={"OLD": "old"})
    muster.run("secrets", "set", "KEY", "--from-file", muster.write("key.pem", key).name)
    muster.write("job.yaml", 'secrets: [KEY]\ncommand: printf %s "$KEY$AGAIN" >seen\n')

    muster.run("run", "job.yaml", "--secret", "AGAIN=KEY")
    listed = muster.run("secrets").stdout
    muster.run("secrets", "remove", "KEY")

    assert (muster.directory / "seen").read_text() == key * 2
    assert listed.splitlines()[1].startswith("KEY ")
    assert muster.json("secrets") == []
    assert "you have no secret 'KEY'" in muster.run("secrets", "remove", "KEY", code=2).stderr


def test_an_unknown_secret_is_refused_and_one_removed_later_is_the_cause(muster):
    muster.client.set_secret("passing", VALUE)
    first = muster.submit(HOLD)
    job = muster.submit("true", secrets={"TOKEN": "passing"}, after=first.id)

    with pytest.raises(Refused, match=r"secrets\.TOKEN: .* did you mean 'passing'"):
        muster.submit("true", secrets={"TOKEN": "pasing"})
    muster.client.remove_secret("passing")
    muster.release()

    assert "the secret for TOKEN has been removed" in muster.wait(job).reason


@pytest.mark.parametrize("arguments", [["hub", "8f3a1c"], ["hub=8f3a1c"]])
def test_a_value_on_the_command_line_is_refused_and_not_repeated(muster, arguments):
    errors = muster.run("secrets", "set", *arguments, code=2).stderr

    assert errors == "muster: give only the name: a shell's history would keep the value\n"


@pytest.mark.parametrize(
    "body",
    [
        "8f3a1c",
        {"name": "a", "value": ["8f3a1c"]},
        {"name": "a", "8f3a1c": ""},
        {"name": "../8f3a1c", "value": "x"},
        {"name": "a", "value": "8f3a1c\0"},
        {"name": "a", "value": "8f3a1c" * 20_000},
    ],
    ids=["bare", "list", "unknown field", "bad name", "NUL", "large"],
)
def test_a_bad_request_is_refused_without_being_quoted(muster, body):
    muster.client.server()
    url, token = muster.home.running_server().url, muster.home.token()
    headers = {"Authorization": f"Bearer {token}"}

    reply = httpx.put(f"{url}/v1/secrets", json=body, headers=headers, trust_env=False, timeout=120)

    assert reply.is_client_error
    assert "8f3a1c" not in reply.text


def test_one_users_secrets_are_not_anothers(tmp_path):
    secrets = Secrets(FileSecretStore(Home(tmp_path)))
    secrets.put("ann", "hub", VALUE)

    assert secrets.listed("Ann") == []
    with pytest.raises(NotFound):
        secrets.read("bob", "hub")


@given(
    st.lists(st.text("ab", min_size=1, max_size=8), min_size=1, max_size=3),
    st.lists(st.text("ab\n", max_size=9).map(str.encode), max_size=12),
)
def test_a_stream_is_masked_alike_however_it_is_cut(values, pieces):
    mask = Mask(values)

    shown = b"".join(map(mask.feed, pieces)) + mask.flush()

    assert shown == mask.hide(b"".join(pieces))
    assert not any(value.encode() in shown for value in values)
