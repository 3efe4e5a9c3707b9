"""From a sweep's logs to its winner."""

import csv

import pytest

from muster import InvalidInput
from tests.support.installation import HOLD

# The last loss is X, however much follows it. The best of them fails until it is mended.
TRAIN = """echo loss=9; echo "step: 1, loss: $X"; echo $X >$MUSTER_CHECKPOINT_DIR/model
    seq 60000; echo acc=0.5; [ $X != 0.1 ] || [ -e mended ]"""


def test_the_winner_is_the_best_that_succeeded_and_a_rerun_is_part_of_the_study(muster):
    grid = {"X": ["0.3", "nan", "0.1", "0.2"], "NOTE": ["=1+1"]}
    sweep = muster.finish(TRAIN, name="study", array={"grid": grid})

    table = muster.run("results", "study", "--by", "loss")
    assert [line.split()[1] for line in table.stdout.splitlines()[1:]] == [
        f"study-{index}" for index in (2, 3, 0, 1)
    ]
    assert f"the best is study-3 ({sweep.id}-3)" in table.stderr

    muster.write("mended", "")
    again = muster.run("rerun", "-d", "study").stdout.strip()
    muster.wait(again)
    rows = [*csv.DictReader(muster.run("results", sweep.id, "--by=loss", "--csv").stdout.split())]
    assert [(row["id"], row["loss"], row["acc"], row["NOTE"]) for row in rows[::3]] == [
        (f"{again}-2", "0.1", "0.5", "'=1+1"),
        (f"{sweep.id}-1", "", "0.5", "'=1+1"),
    ]
    assert muster.json("status", "study:best:max:loss")["id"] == f"{sweep.id}-0"
    sources = {"BEST": "study:best:loss", "ALL": sweep.id}
    reader = muster.finish("cat $BEST/model $ALL_0/model $ALL_3/model", checkpoints_of=sources)
    assert muster.client.logs(reader).split() == ["0.1", "0.3", "0.2"]


def test_no_winner_is_named_too_early_or_by_a_guess(muster):
    sweep = muster.submit(f"echo score=1; {HOLD}", name="early", array=2)

    assert "has not finished" in muster.run("status", "early:best:max:score", code=2).stderr
    muster.release()
    muster.wait(sweep)
    assert "Write min:score or max:score" in muster.run("logs", "early:best:score", code=2).stderr
    assert "as in early:best:loss" in muster.run("status", "early:best", code=2).stderr
    assert "did you mean 'score'" in muster.run("results", "early", "--by=max:scor", code=2).stderr
    steps = [{"name": "s", "array": 2}, {"name": "use", "checkpoints_of": {"A": "s:best:loss"}}]
    with pytest.raises(InvalidInput, match="in this job's `after`"):
        muster.submit(jobs=[step | {"command": "true"} for step in steps])


def study_and_use(train):
    sweep = {"name": "sweep", "array": {"grid": {"X": [0.3, 0.1, 0.2]}}, "command": train}
    use = {"after_end": "sweep", "checkpoints_of": {"BEST": "sweep:best:loss"}}
    return [sweep, {"name": "use", "command": "cat $BEST/model", **use}]


def test_a_workflows_job_takes_the_best_of_its_own_sweep_across_a_restart_and_a_rerun(install):
    muster = install()
    workflow = muster.submit(jobs=study_and_use(f"{HOLD}; {TRAIN}"))
    muster.until_state(f"{workflow.id}-0-2", "running")
    muster.kill_server()
    muster.release()

    assert muster.wait(workflow).state == "failed"
    assert muster.client.logs(f"{workflow.id}-1") == "0.2\n"

    muster.write("mended", "")
    again = muster.wait(muster.client.rerun(workflow, directory=muster.directory))
    assert muster.client.logs(f"{again.id}-1") == "0.1\n"


def test_a_job_fails_if_its_sweep_has_no_best(muster):
    workflow = muster.finish(jobs=study_and_use("true"))

    assert "has succeeded and printed loss" in muster.client.status(f"{workflow.id}-1").reason


def test_a_curve_has_what_a_retry_did_again_only_once(muster):
    steps = "[ $MUSTER_ATTEMPT = 1 ] && set 1 2 3 || set 3 4"
    train = f"{steps}; for s; do echo step=$s loss=$MUSTER_ATTEMPT; done; [ $s = 4 ]"

    [curve] = muster.client.curves(muster.finish(train, retries=1)).curves

    assert (curve.metric, curve.steps, curve.values) == ("loss", (1, 2, 3, 4), (1, 1, 2, 2))


@pytest.mark.parametrize(
    "writer",
    [
        "from torch.utils.tensorboard import SummaryWriter; w = SummaryWriter()",
        "from tensorboard.summary import Writer; w = Writer('logs/same')",
    ],
    ids=["simple-values", "tensors"],
)
def test_each_member_has_the_scalars_that_it_wrote_to_a_shared_directory(muster, writer):
    pytest.importorskip(writer.split()[1].partition(".")[0])
    loop = "for step in range(5): w.add_scalar('Loss/val', float(os.environ['X']) / 2**step, step)"
    muster.write("train.py", f"import os\n{writer}\n{loop}\nw.close()")

    sweep = muster.finish("python train.py", array={"grid": {"X": [16, 8]}})

    results = muster.client.results(sweep, by="loss/val").members
    assert [(each.values["X"], each.metrics["loss/val"]) for each in results] == [
        ("8", 0.5),
        ("16", 1),
    ]
    assert muster.client.curves(sweep).curves[0].values == (16, 8, 4, 2, 1)
