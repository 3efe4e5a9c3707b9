"""A Hydra program with nothing of Muster's in it.

python fit.py -m hydra/launcher=muster optimizer.lr=0.01,0.1,1.1 steps=10,100
"""

from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig


@hydra.main(version_base=None, config_path=".", config_name="config")
def fit(config: DictConfig) -> float:
    x = 0.0
    for _ in range(config.steps):
        x -= config.optimizer.lr * 2 * (x - 3)
    print(f"loss={(loss := (x - 3) ** 2)}")
    Path(HydraConfig.get().runtime.output_dir, "x.txt").write_text(f"{x}\n")
    return loss


if __name__ == "__main__":
    fit()
