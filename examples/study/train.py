"""Trains `model.py` with the settings in its environment, and resumes from its checkpoint."""

import json
import math
import os
from pathlib import Path

import model

RATE, DECAY = float(os.environ.get("LR", "0.01")), float(os.environ.get("DECAY", "0"))
WIDTH, EPOCHS = int(os.environ.get("WIDTH", "16")), int(os.environ.get("EPOCHS", "27"))
SAVED = Path(os.environ.get("MUSTER_CHECKPOINT_DIR", "."), "model.json")

training, validation = model.spiral(3000, seed=1), model.spiral(600, seed=2)
done, layers = json.loads(SAVED.read_text()) if SAVED.exists() else (0, model.untrained(WIDTH))
for epoch in range(done + 1, EPOCHS + 1):
    for point in training:
        model.learn(layers, point, RATE / math.sqrt(epoch), DECAY)
    guesses = [(model.forward(layers, x, y)[1], arm) for x, y, arm in validation]
    loss = sum(-math.log(odds[arm] + 1e-12) for odds, arm in guesses) / len(guesses)
    accuracy = sum(odds[arm] == max(odds) for odds, arm in guesses) / len(guesses)
    print(f"epoch={epoch} val_loss={loss:.4f} accuracy={accuracy:.3f}")
    SAVED.with_suffix(".new").write_text(json.dumps([epoch, layers]))
    SAVED.with_suffix(".new").replace(SAVED)
