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
    with pytest.raises(InvalidInput, match="is not known yet"):
        muster.submit(jobs=[step | {"command": "true"} for step in steps])
