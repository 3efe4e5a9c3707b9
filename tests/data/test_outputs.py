"""All that a job's attempts wrote arrives, and nothing of another job's is lost."""

import re
import stat
from pathlib import Path

import pytest

from tests.support.installation import HOLD
from tests.support.waiting import written

# It keeps its place in its checkpoints, and ends its first attempt in the way that $1 says.
PARTS = """
    i=$(cat "$MUSTER_CHECKPOINT_DIR/next" 2>/dev/null || echo 0)
    while [ "$i" -lt 4 ]; do
      echo "$i" | tee -a "$MUSTER_OUTPUT_OUT/log" >"$MUSTER_OUTPUT_OUT/part-$i"
      i=$((i + 1)); echo $i >"$MUSTER_CHECKPOINT_DIR/next"
      [ "$i" != 2 ] || eval "$1"
    done
"""
WHOLE = {"log": "0\n1\n2\n3\n"} | {f"part-{n}": f"{n}\n" for n in range(4)}


def files(directory):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_text() for path in found}


@pytest.fixture
def out(muster, request):
    return muster.directory / f"out-{re.sub(r'[^a-z0-9]', '', request.node.name)[-60:]}"


@pytest.mark.parametrize("end", ["exit 1", "kill -KILL $$"], ids=["failed", "killed"])
def test_a_retry_adds_to_what_the_last_attempt_wrote(muster, out, end):
    muster.write("parts.sh", PARTS)
    job = muster.finish(["sh", "parts.sh", end], outputs={"out": str(out)}, retries=1)
    assert (job.state, files(out)) == ("succeeded", WHOLE)


def test_work_before_a_cancel_is_kept_apart_and_a_rerun_with_its_store_completes_it(muster, s3):
    url, store = s3.folder(), s3.folder()
    muster.write("parts.sh", PARTS)
    fields = {"outputs": {"out": f"{url}/${{MUSTER_JOB}}"}, "checkpoint_store": store}
    first = muster.submit(["sh", "parts.sh", "echo >half; sleep 600"], env=s3.env, **fields)
    written(muster.directory / "half")
    muster.wait(muster.client.cancel(first))
    kept = re.search("unfinished, and kept in (.*)", muster.client.logs(first))[1]
    assert (s3.files(url), s3.files(kept)["part-1"]) == ({}, b"1\n")

    second = muster.wait(muster.client.rerun(first, directory=muster.directory))
    assert s3.files(f"{url}/{second.id}") == {name: text.encode() for name, text in WHOLE.items()}
    assert s3.files(kept) == {}


def test_a_task_that_had_succeeded_finds_its_files_when_its_gang_starts_again(muster, out):
    command = f"""echo $MUSTER_ATTEMPT >>"$MUSTER_OUTPUT_OUT/$MUSTER_RANK"
        [ $MUSTER_RANK$MUSTER_ATTEMPT = 11 ] || exit 0
        until [ -e {out}/0 ]; do sleep 0.05; done; exit 1
    """
    muster.finish(command, outputs={"out": str(out)}, replicas=2, retries=1)
    assert files(out) == {"0": "1\n2\n", "1": "1\n2\n"}


def test_tasks_that_are_stopped_because_the_job_is_complete_store_their_outputs(muster, out):
    waits = f"echo 1 >$MUSTER_OUTPUT_OUT/server; echo >{out}.up; sleep 600"
    roles = {
        "worker": {"command": f"until [ -e {out}.up ]; do sleep 0.05; done"},
        "ps": {"command": waits},
    }
    fields = {"roles": roles, "outputs": {"out": str(out)}, "completion": {"roles": ["worker"]}}
    assert (muster.finish(**fields).state, files(out)) == ("succeeded", {"server": "1\n"})

    Path(f"{out}.up").unlink()
    roles["ps"]["command"] = f"ln -s nowhere $MUSTER_OUTPUT_OUT/broken; {waits}"
    failed = muster.finish(**fields)
    assert (failed.state, failed.exit_code) == ("failed", 74)


def test_what_a_replica_wrote_before_it_was_preempted_for_good_arrives(muster, out):
    command = f"echo 1 >$MUSTER_OUTPUT_OUT/$MUSTER_RANK; echo >{out}.$MUSTER_RANK; {HOLD}"
    fields = {"replicas": {"min": 1, "max": 2}, "resources": {"gpu": 2}}
    job = muster.submit(command, outputs={"out": str(out)}, **fields)
    written(Path(f"{out}.1"))
    urgent = muster.submit("sleep 600", resources={"gpu": 2}, priority=1)
    muster.until_state(urgent, "running")
    muster.release()
    assert (muster.wait(job).state, files(out)) == ("succeeded", {"0": "1\n", "1": "1\n"})


def test_links_modes_and_empty_directories_arrive(muster, out, s3):
    command = """cd $MUSTER_OUTPUT_OUT; mkdir step empty; echo 1 >step/run; chmod 750 step/run
        ln -s $PWD/step latest; ln -s $MUSTER_CHECKPOINT_DIR best; echo 2 >best/w"""
    muster.finish(command, outputs={"out": str(out)})
    assert (files(out), (out / "latest").readlink()) == (
        {"step/run": "1\n", "best/w": "2\n"},
        Path("step"),
    )
    assert (stat.S_IMODE((out / "step/run").stat().st_mode), (out / "empty").is_dir()) == (0o750, 1)
    muster.finish(command, outputs={"out": (url := s3.folder())}, env=s3.env)
    assert s3.files(url) == {"step/run": b"1\n", "latest/run": b"1\n", "best/w": b"2\n"}


def test_a_sweeps_members_get_a_folder_each_unless_their_files_are_named_apart(muster, out):
    command = """[ ! -e $MUSTER_CHECKPOINT_DIR/last ] || exit 1; echo >$MUSTER_CHECKPOINT_DIR/last
        echo $LR >$MUSTER_OUTPUT_A/model.txt; echo $LR >$MUSTER_OUTPUT_B/loss-$LR.txt"""
    job = muster.finish(
        command,
        array={"grid": {"LR": ["0.1", "0.01"]}, "parallel": 1},
        outputs={"a": f"{out}/a", "b": f"{out}/b"},
        checkpoint_store=f"{out}.store",
    )
    assert (job.state, files(out)) == (
        "succeeded",
        {
            "a/0_LR=0.1/model.txt": "0.1\n",
            "a/1_LR=0.01/model.txt": "0.01\n",
            "b/loss-0.1.txt": "0.1\n",
            "b/loss-0.01.txt": "0.01\n",
        },
    )


def test_shards_lie_together_and_replace_an_earlier_array_but_never_each_other(muster, out):
    command = """cd $MUSTER_OUTPUT_OUT; i=$MUSTER_ARRAY_INDEX; echo same >schema
        echo $V >part-$i; echo $V$i >summary; [ $i != 3 ] || [ -e $FIXED ]"""
    env = {"V": "new", "FIXED": f"{out}.fixed"}
    out.mkdir()
    for stale in ("part-0", "summary"):
        (out / stale).write_text("old")
    first = muster.finish(command, array=4, outputs={"out": str(out)}, env=env)
    Path(env["FIXED"]).touch()
    muster.wait(muster.client.rerun(first, directory=muster.directory))

    found = files(out)
    summaries = [found.pop(name) for name in [*found] if name.endswith("summary")]
    assert sorted(set(summaries) - {"old"}) == [f"new{n}\n" for n in range(4)]
    assert {found.pop(name) for name in [*found] if name.endswith("schema")} == {"same\n"}
    assert found == {f"part-{n}": "new\n" for n in range(4)}


def test_a_workflows_jobs_get_a_folder_each_of_what_they_inherit(muster, out):
    command = "ls $MUSTER_CHECKPOINT_DIR >$MUSTER_OUTPUT_OUT/saw; echo >$MUSTER_CHECKPOINT_DIR/f"
    jobs = [{"name": "a", "command": command}, {"name": "b", "command": command, "after": "a"}]
    muster.finish(jobs=jobs, outputs={"out": str(out)}, checkpoint_store=f"{out}.store")
    assert files(out) == {"a/saw": "", "b/saw": ""}
