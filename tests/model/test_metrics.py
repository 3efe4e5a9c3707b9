import math

import pytest

from muster.model.metrics import Objective, printed


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step=3 loss=0.31, lr = 1e-4.", {"step": 3, "loss": 0.31, "lr": 1e-4}),
        ("Train Loss: 0.1 | Val Loss: .4", {"train_loss": 0.1, "val_loss": 0.4}),
        ("Accuracy: 91.5%", {"accuracy": 91.5}),
        ('{"eval/f1":0.5,"note":"a","n": -2}', {"eval/f1": 0.5, "n": -2}),
        ("{'loss': '0.6931', 'grad_norm': 1.5}", {"loss": 0.6931, "grad_norm": 1.5}),
        ("Epoch 2: 100%|#| 9/9 [00:01<00:00, v_num=0, loss=0.25]", {"v_num": 0, "loss": 0.25}),
        ("9/9 - 1s 2ms/step - loss: 0.2 - val_loss: 0.3", {"loss": 0.2, "val_loss": 0.3}),
        ("\x1b[32mloss\x1b[0m: tensor(0.5, grad_fn=<X>)", {"loss": 0.5}),
        ("loss=1\rloss=2\r\nloss=3\n", {"loss": 3}),
        ("loss=0.1\nloss=inf", {"loss": math.inf}),
        ("at: 12:30:01 host:8080 version: 1.2.3 date=2026-01-02 took: 3s", {}),
        ("params: 1,234,567 epoch: 3/10 mode=info x=nancy --lr=0.1 http://a/?b=1", {}),
        ("muster: retries=3", {}),
        ("Loading weights: 100%|###| 41/41 [00:00<00:00]", {}),
    ],
)  # fmt: skip
def test_the_last_number_under_each_name_is_read_and_nothing_else(line, expected):
    assert dict(reversed([*printed(line)])) == expected


@pytest.mark.parametrize(
    ("written", "lowest"), [("Val Loss", True), ("eval/f1", False), ("max:loss", False)]
)
def test_a_name_or_a_prefix_says_what_is_best(written, lowest):
    objective = Objective.parse(written)

    assert (objective.rank(1) < objective.rank(2)) == lowest
    assert objective.rank(1e9) < objective.rank(math.nan) == objective.rank(None)


@pytest.mark.parametrize("written", ["score", "neg_mse", "precision_loss", "top:loss", ""])
def test_what_is_best_is_never_guessed(written):
    with pytest.raises(ValueError, match="max:"):
        Objective.parse(written)
