"""A pretrained model of 23 million parameters, and made-up reviews to tune it on."""

from itertools import product

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = "film", "book", "meal", "song", "hotel", "game", "play", "trip"
WORDS = "awful", "great", "dull", "lovely", "poor", "superb", "boring", "fine"


def classifier() -> torch.nn.Module:
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)


def reviews() -> list[dict[str, torch.Tensor]]:
    tokenizer, examples = AutoTokenizer.from_pretrained(MODEL), []
    for thing, word in product(THINGS, WORDS):
        tokens = tokenizer(f"the {thing} was {word}", padding="max_length", max_length=8)
        fields = {**tokens, "labels": WORDS.index(word) % 2}
        examples.append({name: torch.tensor(value) for name, value in fields.items()})
    return examples


def fingerprint(model: torch.nn.Module) -> str:
    return f"{sum(weights.double().sum().item() for weights in model.parameters()):.6f}"
