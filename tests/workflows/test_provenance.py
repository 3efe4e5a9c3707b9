"""How a job was made, and making it again."""

import importlib.metadata
import platform
import subprocess

import pytest

from muster import Conflict, InvalidInput, NotFound

SAVE = """
    import os, pathlib
    saved = pathlib.Path(os.environ["MUSTER_CHECKPOINT_DIR"], "count")
    count = int(saved.read_text()) if saved.exists() else 0
    saved.write_text(str(count + int(os.environ.get("BY", 1))))
    print("first version, from", count)
"""


def commit(muster):
    git = "git", "-C", muster.directory, "-c", "user.name=t", "-c", "user.email=t@example.org"
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "work"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def started(muster, *words):
    return muster.wait(muster.run(*words[:1], "-d", *words[1:]).stdout.strip())


def test_a_job_is_told_from_another_and_its_code_runs_again(muster):
    script = muster.write("train.py", SAVE)
    head = commit(muster)
    muster.write("notes.txt", "no code")
    first = started(muster, "run", "--", "python", "train.py")
    script.write_text(script.read_text().replace("first", "second"))
    second = started(muster, "run", "-e", "BY=5", "--", "python", "train.py")

    made = muster.json("status", first.id)["provenance"]
    assert (made["commit"], made["dirty"], made["directory"]) == (head, False, str(script.parent))
    assert made["python"].startswith(platform.python_version())
    assert made["packages"]["pytest"] == importlib.metadata.version("pytest")
    assert f"{head[:12]} (dirty)" in muster.run("status", second.id).stdout
    differences = muster.json("diff", first.id, second.id)
    assert set(differences["fields"]) == {"env.BY", "commit", "code"}
    assert '+print("second version, from", count)' in differences["code"]

    again = started(muster, "rerun", first.id, "--same-code", "--resume", "-e", "BY=10")
    assert muster.client.logs(again).endswith("first version, from 1\n")
    assert muster.client.provenance(again).code == made["code"]
    for job, count in ((first, "1"), (again, "11")):
        fetched = muster.directory / muster.run("get", job.id).stdout.strip()
        assert {path.name: path.read_text() for path in fetched.iterdir()} == {"count": count}
    muster.run("get", first.id, "code", "--to", "old")
    assert "first version" in (muster.directory / "old/train.py").read_text()
    assert "old exists" in muster.run("get", first.id, "--to", "old", code=2).stderr


def test_a_script_that_git_does_not_know_makes_the_tree_dirty(muster):
    muster.write("other.py", "")
    commit(muster)
    muster.write("train.py", SAVE)

    assert muster.client.provenance(muster.finish("python train.py")).dirty


def test_each_member_and_each_rank_resumes_from_its_own_checkpoints(muster):
    train = """cd $MUSTER_CHECKPOINT_DIR; cat saved-$MUSTER_RANK 2>/dev/null
        echo $X >saved-$MUSTER_RANK; [ $X = a ] || [ "$MENDED" ] || { sleep 1; false; }"""
    sweep = muster.finish(train, replicas=2, array={"grid": {"X": ["a", "b", "c"]}})

    with pytest.raises(InvalidInput, match="is set by the sweep"):
        muster.client.rerun(sweep, env={"X": "d"})
    again = muster.wait(muster.client.rerun(sweep, resume=True, env={"MENDED": 1}))

    logs = [muster.client.logs(f"{again.id}-{index}") for index in (1, 2)]
    assert (again.state, logs) == ("succeeded", ["b\nb\n", "c\nc\n"])
    fetched = muster.client.get(sweep, "checkpoints", muster.directory / "all")
    assert [path.read_text() for path in sorted(fetched.glob("*/saved-1"))] == ["a\n", "b\n", "c\n"]


def test_a_members_outputs_are_fetched_without_the_others_and_only_if_finished(muster):
    train = "echo $X >$MUSTER_OUTPUT_MODEL/weights; [ $X != c ]"
    sweep = muster.finish(train, outputs={"model": "out"}, array={"grid": {"X": ["a", "b", "c"]}})
    target = muster.directory / "fetched"

    with pytest.raises(Conflict, match="has not succeeded"):
        muster.client.get(f"{sweep.id}-2", "outputs", target)
    with pytest.raises(NotFound, match="has no checkpoints"):
        muster.client.get(f"{sweep.id}-1", "checkpoints", target)
    muster.client.get(f"{sweep.id}-1", "outputs", target)

    files = {str(p.relative_to(target)): p.read_text() for p in target.rglob("*") if p.is_file()}
    assert files == {"model/weights": "b\n"}
