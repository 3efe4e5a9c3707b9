"""Fine-tunes a small BERT with the Trainer, and resumes from its last checkpoint.

muster run -n 2 --gpu 1 --framework pytorch --checkpoints 5m -- python with_trainer.py
"""

import os

from reviews import classifier, fingerprint, reviews
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

directory = os.environ.get("MUSTER_CHECKPOINT_DIR", ".")
arguments = TrainingArguments(directory, max_steps=12, save_steps=4, save_total_limit=2)
trainer = Trainer(classifier(), arguments, train_dataset=reviews())
trainer.train(resume_from_checkpoint=(last := get_last_checkpoint(directory)))
print(
    f"rank {arguments.process_index} of {arguments.world_size}:",
    f"{'resumed' if last else 'fresh'}, sum of weights {fingerprint(trainer.model)}",
)
