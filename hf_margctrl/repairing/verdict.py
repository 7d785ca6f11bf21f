"""Whether a model's worst group is better than ERM's, in plain words."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from hf_margctrl.metrics.groups import GroupKey
from hf_margctrl.metrics.paired import worst_group_difference
from hf_margctrl.report.terminal import percent
from hf_margctrl.results.stored import SplitPredictions

WORTH_SAYING = 0.01
MOST_CLASSES_SHOWN, EXAMPLES_OF_EACH = 3, 6
OPENINGS = {
    "better": "The worst {0} got better",
    "worse": "The worst {0} got worse",
    "indistinguishable": "The worst {0} cannot be told apart from ERM's",
}
CAVEATS = {
    "model-labelled": "The groups are model-labelled by the inferred cue, whose rows the report shows.",
    "classes": "No groups were given or inferred, so a shortcut that was missed would not show here.",
}


def verdict_on(
    chosen: SplitPredictions,
    erm: SplitPredictions,
    is_erm: bool,
    split: str,
    groups: str,
    train_sizes: Mapping[GroupKey, int] | None,
) -> dict[str, Any]:
    """The `verdict` entry of `results.json`. `groups` is "given", "model-labelled" or "classes"."""
    attributes = chosen.attributes()
    attributes = attributes if attributes and len(attributes.rows) else None
    unit = "group" if attributes else "class"
    ours, theirs = chosen.summary(train_sizes), erm.summary(train_sizes)
    after, before = (percent(summary[f"worst_{unit}_accuracy"]) for summary in (ours, theirs))
    difference = worst_group_difference(
        correct=chosen.predictions == chosen.labels,
        reference_correct=erm.predictions == erm.labels,
        labels=chosen.labels,
        attributes=attributes,
    )
    (low, high), change = difference.interval, ours["accuracy"] - theirs["accuracy"]
    outcome = "erm" if is_erm else "better" if low > 0 else "worse" if high < 0 else "indistinguishable"
    if is_erm:
        sentences = [
            "ERM was best, so it is the model that was kept.",
            f"On the {split} split its worst {unit} scores {after}%, and its average accuracy is "
            f"{percent(ours['accuracy'])}%.",
        ]
    else:
        sentences = [
            f"{OPENINGS[outcome].format(unit)}: {after}% on the {split} split, against {before}% for ERM on the same "
            f"budget ({100 * difference.value:+.1f} points; 95% interval {100 * low:+.1f} to {100 * high:+.1f}).",
            f"Average accuracy went from {percent(theirs['accuracy'])}% to {percent(ours['accuracy'])}% "
            f"({100 * change:+.1f} points).",
        ]
        as_trained = theirs["train_weighted_accuracy"], ours["train_weighted_accuracy"]
        # A test set with other group shares than training can hide the price.
        if None not in as_trained and abs(as_trained[1] - as_trained[0] - change) > WORTH_SAYING:
            sentences.append(
                "With the groups mixed as in training, it goes from {}% to {}%.".format(*map(percent, as_trained))
            )
    sentences += [CAVEATS[groups]] if groups in CAVEATS else []
    sentences += ["These rows also chose the model, which flatters it."] if split == "validation" else []
    return {
        "outcome": outcome,
        "text": " ".join(sentences),
        "split": split,
        "groups": groups,
        "difference": {"value": difference.value, "interval": [low, high]},
        "accuracy_change": change,
        "chosen": ours,
        "erm": theirs,
        "examples": _examples(chosen) if groups == "model-labelled" else [],
    }


def _examples(rows: SplitPredictions) -> list[dict[str, Any]]:
    """A few rows of each inferred group, since only looking at them tells what the cue is."""
    ((column, values),) = rows.group_columns.items()
    values, order = values.to_numpy(zero_copy_only=False), np.random.default_rng(0).permutation(len(rows.labels))
    examples = []
    for label, value in product(np.unique(rows.labels)[:MOST_CLASSES_SHOWN], np.unique(values)[::-1]):
        chosen = order[(rows.labels[order] == label) & (values[order] == value)][:EXAMPLES_OF_EACH]
        group = f"{rows.label_names[label]}, {column}={value}"
        examples += [{"group": group, "row_ids": rows.row_ids.take(chosen).to_pylist()}] if len(chosen) else []
    return examples
