"""Linear heads stacked along a first axis: their logits, losses and scores. Heads never mix, so a NaN stays put."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hf_margctrl.data.batches import Rows
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.losses.margin import margins_of
from hf_margctrl.metrics.attributes import Attributes

ROWS_SCORED_AT_ONCE = 8192


def as_one_logit(stacked: Tensor) -> Tensor:
    """Weights or biases. Of two logits only the difference matters, which halves the work; others stay as they are."""
    return stacked[:, 1:] - stacked[:, :1] if stacked.shape[1] == 2 else stacked


def stacked_logits(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Rows x heads x logits."""
    return torch.nn.functional.linear(inputs, weight.flatten(0, 1), bias.flatten()).unflatten(1, bias.shape)


@torch.no_grad()
def stacked_predictions(inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The predicted classes (rows x heads, on the CPU), and whether each head's logits were all finite."""
    weight, bias = as_one_logit(weight), as_one_logit(bias)
    predictions, finite = [], []
    for part in inputs.split(ROWS_SCORED_AT_ONCE):
        logits = stacked_logits(part, weight, bias)
        predictions.append((logits[..., 0] > 0).long() if logits.shape[2] == 1 else logits.argmax(dim=2))
        finite.append(logits.abs().amax(dim=0).isfinite().all(dim=1))
    return torch.cat(predictions).cpu(), torch.stack(finite).all(dim=0)


def selection_scores(predictions: Tensor, rows: Rows) -> dict[str, list[float]]:
    """By selection rule, what `group_table` gives for each column of `predictions`."""
    correct = (predictions == torch.tensor(rows.known_labels)[:, None]).float()

    def accuracies(attributes: Attributes) -> np.ndarray:
        groups = attributes.groups(rows.known_labels)
        sizes = np.bincount(groups)
        hits = torch.zeros(len(sizes), correct.shape[1])
        hits.index_add_(0, torch.from_numpy(groups), correct[attributes.rows])
        return hits.double().numpy()[sizes > 0] / sizes[sizes > 0, None]

    classes = accuracies(Attributes.none(len(rows)))
    scores = {"label-balanced": classes.mean(axis=0).tolist(), "worst-class": classes.min(axis=0).tolist()}
    if rows.attributes and len(rows.attributes.rows):
        scores["worst-group"] = accuracies(rows.attributes).min(axis=0).tolist()
    return scores


class StackedLosses:
    """Heads with the same loss function share one call of it, with a column of arguments each."""

    def __init__(self, losses: Sequence[ConfiguredLoss], weight: Tensor) -> None:
        members = defaultdict(list)
        for index, loss in enumerate(losses):
            members[loss.function, tuple(name for name, v in loss.arguments.items() if v is not None)].append(index)

        def by_class_and_head(name: str, indices: list[int]) -> Tensor:
            values = (torch.as_tensor(losses[index].arguments[name]).to(weight) for index in indices)
            return torch.stack([value.expand(max(weight.shape[1], 2)) for value in values], dim=1)

        self.families = [
            (function, torch.tensor(indices, device=weight.device), {n: by_class_and_head(n, indices) for n in names})
            for (function, names), indices in members.items()
        ]
        self.head_order = torch.cat([indices for _, indices, _ in self.families]).argsort()

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each head's mean loss."""
        margins, means = margins_of(logits, labels[:, None]), []
        for function, indices, tables in self.families:
            arguments = {name: table[labels] for name, table in tables.items()}
            means.append(function(margins.index_select(1, indices), **arguments).mean(dim=0))
        return torch.cat(means)[self.head_order]
