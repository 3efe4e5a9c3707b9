"""Inputs and outputs of local tasks, on paths and on a real S3 server."""

import hashlib
import os
import socket

import pytest

from muster import Refused
from tests.support.installation import HOLD
from tests.support.s3 import KEY, KEY_ID, variables
from tests.support.waiting import until, written


def stagers(muster):
    return muster.processes_of("muster.staging")


@pytest.fixture
def silent_s3():
    """The variables for a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield variables(f"http://127.0.0.1:{listener.getsockname()[1]}")


def test_a_directory_and_a_file_come_from_s3_and_the_results_go_back(muster, s3):
    url, big = s3.folder(), os.urandom(40_000_000)  # several parts, on its way back
    s3.fs.pipe({f"{url}/set/a b[1].txt": b"one", f"{url}/set/deep/big": big, f"{url}/v.json": b"2"})
    s3.fs.pipe_file(f"{url}/set-other/no", b"")
    copy = 'cp -r "$MUSTER_INPUT_DATA"/. "$MUSTER_INPUT_WORD_LIST" "$MUSTER_OUTPUT_MODEL"'
    inputs = ("--input", f"data={url}/set/", "--input", f"word-list={url}/v.json")

    done = muster.run(
        "run", *inputs, "--output", f"model={url}/out", "--", "sh", "-c", copy, env=s3.env
    )

    digests = {k: hashlib.sha256(v).digest() for k, v in s3.files(f"{url}/out").items()}
    expected = {"a b[1].txt": b"one", "deep/big": big, "v.json": b"2"}
    assert digests == {k: hashlib.sha256(v).digest() for k, v in expected.items()}
    assert f"muster: input data: fetching {url}/set/ (2 files, 38" in done.stdout
    assert "muster: output model: stored in" in done.stdout
    until(lambda: not list(muster.home.jobs.glob("*/inputs")), "the inputs to be dropped")
    until(lambda: not stagers(muster), "the stager to end")


def test_a_gang_fetches_an_input_once_and_each_task_stores_its_part(muster, s3):
    url = s3.folder()
    s3.fs.pipe_file(f"{url}/in", b"x")

    job = muster.finish(
        'cp "$MUSTER_INPUT_A" "$MUSTER_OUTPUT_B/part"',
        replicas=3,
        env=s3.env,
        inputs={"a": f"{url}/in"},
        outputs={"b": f"{url}/out/${{MUSTER_RANK}}"},
    )

    assert s3.files(f"{url}/out") == {"0/part": b"x", "1/part": b"x", "2/part": b"x"}
    assert muster.client.logs(job).count("input a: fetching") == 1


def test_a_path_is_read_in_place_and_written_only_on_success(muster):
    source = muster.write("in.txt", "text")
    fields = {"inputs": {"a": "in.txt"}, "outputs": {"b": "results/b"}}
    command = 'printf %s "$MUSTER_INPUT_A" >"$MUSTER_OUTPUT_B/path"'

    failed = muster.finish(f"{command}; exit 3", **fields)
    after_failure = list((muster.directory / "results/b").iterdir())
    muster.finish(command, **fields)

    assert (failed.exit_code, after_failure) == (3, [])
    assert (muster.directory / "results/b/path").read_text() == str(source)


def test_a_job_whose_outputs_cannot_be_stored_fails_and_keeps_them(muster):
    job = muster.finish('echo 1 >"$MUSTER_OUTPUT_B/f"; rmdir out; : >out', outputs={"b": "out"})

    assert (job.state, job.exit_code) == ("failed", 74)
    assert f"cannot store output b in {muster.directory}/out" in job.reason
    assert (muster.home.jobs / job.id / "data/outputs/worker-0.1/b/f").read_text() == "1\n"


def test_outputs_are_stored_while_no_server_runs(install, s3):
    muster, url = install(), s3.folder()
    command = f'echo >began; {HOLD}; echo 1 >"$MUSTER_OUTPUT_B/f"'
    job = muster.submit(command, env=s3.env, outputs={"b": url})
    written(muster.directory / "began")

    muster.kill_server()
    muster.release()
    until(lambda: s3.fs.exists(f"{url}/f"), "the output")

    assert muster.home.running_server() is None
    assert muster.wait(job).state == "succeeded"


def test_what_cannot_be_reached_is_refused_at_submit_with_its_line(muster, s3):
    url = s3.folder()
    muster.write(
        "job.yaml",
        f"""
        command: "true"
        inputs:
          a: {url}/nothing
          b: nothing.csv
          c: s4://bucket/key
          d: {url}/${{SPLIT}}
        outputs:
          e: s3://no-such-bucket/out
          f: job.yaml
        pip: requirements.txt
        """,
    )
    before = len(list(muster.client.jobs()))

    errors = muster.run("run", "job.yaml", code=2, env=s3.env).stderr

    assert f"job.yaml:3: inputs.a: cannot read {url}/nothing: it does not exist" in errors
    assert f"job.yaml:4: inputs.b: cannot read {muster.directory}/nothing.csv" in errors
    assert "s4:// is no known kind of storage" in errors
    assert "the job's `env` has no variable SPLIT" in errors
    assert "job.yaml:8: outputs.e: cannot use s3://no-such-bucket/out: it does not exist" in errors
    assert "job.yaml: it is a file, and must be a directory" in errors
    assert "job.yaml:10: pip" in errors
    assert len(list(muster.client.jobs())) == before


def test_a_wrong_key_is_refused_at_submit_and_a_secret_can_carry_the_right_one(muster, s3):
    url = s3.folder()
    s3.fs.pipe_file(f"{url}/in", b"x")
    muster.client.set_secret("s3-key", KEY)
    env = {name: value for name, value in s3.env.items() if value != KEY}
    fields = {"command": 'cat "$MUSTER_INPUT_A"', "inputs": {"a": f"{url}/in"}}

    with pytest.raises(Refused, match=r"inputs\.a: .* access is denied"):
        muster.submit(env=env | {"AWS_SECRET_ACCESS_KEY": KEY_ID}, **fields)
    job = muster.finish(env=env, secrets={"AWS_SECRET_ACCESS_KEY": "s3-key"}, **fields)

    assert muster.client.logs(job).endswith("\nx")


def test_an_input_that_an_earlier_job_may_make_is_judged_when_the_task_starts(muster):
    first = muster.submit(f"{HOLD}; echo 1 >made")
    good = muster.submit("true", after=first.id, inputs={"a": "made"})
    bad = muster.submit("true", after=first.id, inputs={"a": "never"}, retries=2)

    muster.release()

    assert muster.wait(good).state == "succeeded"
    bad = muster.wait(bad)
    assert f"cannot read input a from {muster.directory}/never: it does not exist" in bad.reason
    assert [task.attempt for task in bad.tasks] == [1]


def test_a_workflows_jobs_hand_data_on_and_only_the_first_needs_it_at_submit(muster):
    copy = 'cp "$MUSTER_INPUT_A" "$MUSTER_OUTPUT_B/f"'
    first = {"name": "first", "command": copy, "inputs": {"a": "in"}, "outputs": {"b": "mid"}}
    sweep = {"name": "sweep", "command": copy, "after": "first", "array": {"grid": {"N": [1, 2]}}}
    jobs = [first, sweep | {"inputs": {"a": "mid/f"}, "outputs": {"b": "out/${N}"}}]

    with pytest.raises(Refused, match=r"^jobs\[0\]\.inputs\.a: .* does not exist$"):
        muster.submit(jobs=jobs)
    muster.write("in", "x")
    muster.finish(jobs=jobs)

    assert [(muster.directory / f"out/{n}/f").read_text() for n in (1, 2)] == ["x", "x"]


def test_a_repeated_submission_gets_its_job_even_if_the_input_has_gone(muster):
    source = muster.write("in.txt", "")
    job = muster.finish("true", inputs={"a": "in.txt"}, key="gone-input")
    source.unlink()

    assert muster.submit("true", inputs={"a": "in.txt"}, key="gone-input").id == job.id


def test_a_task_that_is_stuck_fetching_can_be_cancelled_or_time_out(muster, silent_s3):
    fields = {"env": silent_s3, "inputs": {"a": "s3://bucket/${MUSTER_RANK}"}}
    cancelled, late = (muster.submit("echo >ran", **fields, timeout=t) for t in (None, 1))
    muster.until_state(cancelled, "running")

    muster.client.cancel(cancelled)

    assert (muster.wait(cancelled).state, muster.wait(late).exit_code) == ("cancelled", 124)
    assert not (muster.directory / "ran").exists()
    until(lambda: not stagers(muster), "the stagers to end")


def test_a_task_fails_at_once_if_its_stager_dies(muster):
    job = muster.submit(f"echo >began; {HOLD}", outputs={"b": "out"})
    written(muster.directory / "began")

    [stager] = stagers(muster)
    stager.kill()

    assert "the process that moves its data died" in muster.wait(job).reason


def test_the_stager_is_not_charged_to_the_tasks_memory(muster, s3):
    fields = {"resources": {"memory": "20Mi"}, "outputs": {"b": s3.folder()}, "env": s3.env}
    job = muster.submit(HOLD, **fields)

    until(lambda: muster.client.status(job).tasks[0].usage, "a sample")
    muster.release()

    assert muster.wait(job).state == "succeeded"
