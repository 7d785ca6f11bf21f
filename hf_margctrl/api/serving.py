"""A classifier that is called as a transformers pipeline is, and answers as `predict` does."""

import os
from collections.abc import Callable
from numbers import Real
from typing import Any

from hf_margctrl.settings.thresholds import ThresholdSettings


def pipeline(
    model: str | os.PathLike[str], *, revision: str | None = None, trust_remote_code: bool = False
) -> Callable[[Any], list[Any]]:
    """Load a classifier from the Hub or a folder, with what a stock pipeline cannot hold.

    That is a decision threshold, the range of 16-bit pixels, the length of a sound, a table's encoding or an adapter.
    Given one text, pair, file, image, vector or dict of cells, it returns `[{"label": ..., "score": ...}]`: the
    predicted class, or each predicted label, with its probability. Given a list or a table, it returns that for each
    row.
    """
    from hf_margctrl.api.predicting import decisions
    from hf_margctrl.data.loading import load_inputs
    from hf_margctrl.models.classifiers.networks import Network

    network = Network.load(model, trust_remote_code=trust_remote_code, revision=revision)

    def classify(inputs: Any) -> list[Any]:
        is_table = hasattr(inputs, "columns") or (
            network.kind in ("table", "vector") and isinstance(inputs, str | os.PathLike)
        )
        is_list = isinstance(inputs, list) or getattr(inputs, "ndim", 0) == (2 if network.kind != "image" else 4)
        is_one = not is_table and not (is_list and not isinstance(inputs[0], Real))
        task = load_inputs([inputs] if is_one else inputs, network.kind, preferred=network.input_names)
        names, probabilities, is_predicted = decisions(network, task, ThresholdSettings())
        answers = [
            [{"label": names[number], "score": float(scores[number])} for number in said.nonzero()[0]]
            for scores, said in zip(probabilities, is_predicted, strict=True)
        ]
        return answers[0] if is_one else answers

    return classify
