"""Small networks without BatchNorm, so that a batch can be split between processes or steps without changing it."""

import torch
from torch import nn

from tests import tiny


class Network(nn.Module):
    def __init__(self, seed, n_logits=3, dropout=0.0):
        super().__init__()
        torch.manual_seed(seed)
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(12, 5), nn.Tanh(), nn.Dropout(dropout))
        self.head = nn.Linear(5, n_logits)

    def forward(self, pixel_values):
        return {"logits": self.head(self.body(pixel_values))}


def images(n_rows=16, n_classes=3):
    """Every image spans the same grey levels, so that HEX quantises any part of a batch alike."""
    pixels = torch.rand(n_rows, 1, 3, 4, generator=torch.Generator().manual_seed(0))
    pixels[:, 0, 0, 0], pixels[:, 0, -1, -1] = 0, 1
    return 4 * pixels - 2, torch.arange(n_rows) % n_classes


def trainer_of(trainer_class, folder, config=None, *, model=None, n_rows=16, n_classes=3, own=None, **changes):
    """`own` holds the trainer's further arguments, and `changes` those of TrainingArguments."""
    pixels, labels = images(n_rows, n_classes)
    data = [{"pixel_values": image, "labels": int(label)} for image, label in zip(pixels, labels, strict=True)]
    biased = {"biased_model": Network(1, n_classes)} if hasattr(trainer_class, "takes_several") else {}
    return trainer_class(
        model=Network(0) if model is None else model,
        args=tiny.arguments(folder, **{"per_device_train_batch_size": 16} | changes),
        train_dataset=data,
        eval_dataset=data,
        method_config=config,
        **biased | (own or {}),
    )


def all_weights(trainer):
    """The main model's, and those of everything that trains beside it."""
    networks = {name: part.network for name, part in trainer.checkpointed.items() if hasattr(part, "network")}
    return {name: network.state_dict() for name, network in (networks | {"main": trainer.model}).items()}
