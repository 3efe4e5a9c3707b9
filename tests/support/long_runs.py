"""Checks of a study's steps, which every backend is to pass."""

# Only a shell that handles the signal may get it. The last rank takes longer than `grace` to save.
_SAVES = """sh -c 'cd $MUSTER_CHECKPOINT_DIR; [ ! -e saved-$MUSTER_RANK ] || exec echo resumed
    trap "sleep $((MUSTER_RANK * 3)); touch saved-$MUSTER_RANK; exit 0" USR1
    while :; do sleep 0.2; done' && echo done"""
_COUNTS = 'cd $MUSTER_CHECKPOINT_DIR; mkdir -p in; echo "$BY" >>in/count; ln -sf in/count last'


def check_continuation(muster, replicas=1, **fields):
    limits = {"timeout": "1h", "signal": "USR1@3595s", "continuations": 1, "grace": 1}

    job = muster.finish(_SAVES, replicas=replicas, **limits | fields)

    assert (job.state, job.retries_used) == ("succeeded", 0), (job.reason, muster.client.logs(job))
    assert muster.client.logs(job).count("resumed") == replicas


def check_resuming_and_fetching(muster, **fields):
    muster.write("train.sh", _COUNTS)
    first = muster.finish("sh train.sh", env={"BY": "first"}, **fields)
    muster.write("train.sh", "exit 1")

    again = muster.client.rerun(first, resume=True, same_code=True, env={"BY": "second"})

    again = muster.wait(again)
    assert again.state == "succeeded", muster.client.logs(again)
    for job, lines in ((first, "first\n"), (again, "first\nsecond\n")):
        fetched = muster.client.get(job, "checkpoints", muster.directory / job.id)
        assert ((fetched / "last").is_symlink(), (fetched / "last").read_text()) == (True, lines)
    code = muster.client.get(again, "code", muster.directory / "code")
    assert (code / "train.sh").read_text() == _COUNTS
    return again
