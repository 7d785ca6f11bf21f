"""Follows the parts of a loss at every step without waiting for the GPU, and says which of them failed first."""

from typing import Any

import torch

MOST_STEPS_UNREAD = 500
CAUSES = {
    "feature_scale": "the main model's features are",
    "biased_feature_scale": "the biased model's features are",
    "main_loss": "the main model's loss is",
    "biased_loss": "the biased model's loss is",
    "kernel_width": "the distances between the main model's features are",
    "biased_kernel_width": "the distances between the biased model's features are",
    "hsic": "HSIC is",
    "biased_grad_norm": "the biased model's gradient is",
}


class Monitor:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._names: list[str] = []
        self._unread: list[torch.Tensor] = []
        self._steps: list[int] = []
        self._read: list[torch.Tensor] = []

    def note(self, **values: torch.Tensor) -> None:
        """Once for each batch, with the same names, causes before their effects."""
        self._names = list(values)
        self._unread.append(torch.stack([value.detach().float() for value in values.values()]))
        self._steps.append(self.trainer.state.global_step + 1)
        if len(self._unread) >= MOST_STEPS_UNREAD:
            self.check()

    def check(self) -> None:
        """Raise if a value was not finite. Every process must call this, and all of them raise together."""
        if not self._unread:
            return
        values, steps = self.trainer.accelerator.reduce(torch.stack(self._unread), "mean").cpu(), self._steps
        self._unread, self._steps = [], []
        self._read.append(values)
        for row, column in (~values.isfinite()).nonzero().tolist():
            name = self._names[column]
            # Under fp16 the scaler finds its scale by letting gradients overflow, and skips those steps.
            if not (self.trainer.uses_fp16 and name.endswith("grad_norm")):
                raise self.trainer.divergence(f"{CAUSES.get(name, f'{name} is')} not finite at step {steps[row]}")

    def means(self) -> dict[str, float]:
        """Of the batches since the last call."""
        self.check()
        read, self._read = self._read, []
        if not read:
            return {}
        means = torch.cat(read).nan_to_num(torch.nan, torch.nan, torch.nan).nanmean(dim=0)
        return dict(zip(self._names, means.tolist(), strict=True))
