"""Fits a curve with Lightning, and resumes from its last checkpoint.

muster run -n 2 --gpu 1 --framework pytorch --checkpoints 5m -- python train.py
"""

import os
from pathlib import Path

import lightning
import torch
from torch import nn


class Curve(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 256), nn.Tanh(), nn.Linear(256, 1))

    def training_step(self, points: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(self.layers(points), points.sin())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


directory = Path(os.environ.get("MUSTER_CHECKPOINT_DIR", "."))
last = max(directory.rglob("*.ckpt"), key=os.path.getmtime, default=None)
model, trainer = Curve(), lightning.Trainer(default_root_dir=directory, max_epochs=12)
loader = torch.utils.data.DataLoader(torch.linspace(-3, 3, 1024)[:, None], batch_size=8)
trainer.fit(model, loader, ckpt_path=last)
total = sum(weights.double().sum().item() for weights in model.parameters())
print(
    f"rank {trainer.global_rank} of {trainer.world_size}:",
    f"{'resumed' if last else 'fresh'}, sum of weights {total:.6f}",
)
