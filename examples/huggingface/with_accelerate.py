"""Fine-tunes a small BERT with Accelerate, and resumes from its last checkpoint.

muster run -n 2 --gpu 1 --framework pytorch --checkpoints 5m -- python with_accelerate.py
"""

import os
from pathlib import Path

import torch
from accelerate import Accelerator
from reviews import classifier, fingerprint, reviews

accelerator, model = Accelerator(), classifier()
optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5)
loader = torch.utils.data.DataLoader(reviews(), batch_size=8)
model, optimiser, loader = accelerator.prepare(model, optimiser, loader)
directory = Path(os.environ.get("MUSTER_CHECKPOINT_DIR", "."))
done = len(list(directory.glob("checkpoint-*/whole")))
if done:
    accelerator.load_state(directory / f"checkpoint-{done}")
for epoch in range(done + 1, 4):
    for batch in loader:
        optimiser.zero_grad()
        accelerator.backward(model(**batch).loss)
        optimiser.step()
    accelerator.save_state(directory / f"checkpoint-{epoch}")
    accelerator.wait_for_everyone()
    (directory / f"checkpoint-{epoch}/whole").touch()
print(
    f"rank {accelerator.process_index} of {accelerator.num_processes}:",
    f"{'resumed' if done else 'fresh'}, sum of weights {fingerprint(model)}",
)
accelerator.end_training()
