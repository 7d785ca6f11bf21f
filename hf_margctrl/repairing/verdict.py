"""Whether a model's worst group is better than its reference's, in plain words."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Literal

import numpy as np

from hf_margctrl.metrics.groups import GroupKey
from hf_margctrl.repairing.choice import Judge
from hf_margctrl.repairing.proof import sure_losses
from hf_margctrl.report.terminal import percent
from hf_margctrl.report.wording import REFERENCES, headline_of
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Outcome, Verdict

WORTH_SAYING = 0.01
MOST_CLASSES_SHOWN, EXAMPLES_OF_EACH = 3, 6
KEPT = {
    "erm": "ERM was best, so the model that was saved is a plainly trained one, with a new head.",
    "given": "The model that you gave was saved unchanged.",
}
CAVEATS = {
    "model-labelled": "The groups are model-labelled by the inferred cue, whose rows the report shows.",
    "classes": "No groups were given or inferred, so a shortcut that was missed would not show here.",
}


def verdict_on(
    chosen: SplitPredictions,
    other: SplitPredictions,
    *,
    reference: Literal["erm", "given"],
    is_unchanged: bool,
    split: str,
    groups: Literal["given", "model-labelled", "classes"],
    train_sizes: Mapping[GroupKey, int] | None = None,
    unedited: tuple[float, float] | None = None,
    parts: Judge | None = None,
) -> Verdict:
    """For rows that were edited, `unedited` has the reference's and the chosen model's accuracy on their own.

    Groups that a model labelled may hide who pays, so those come with the coherent `parts` of the classes.
    """
    ours, theirs, difference = chosen.summary(train_sizes), other.summary(train_sizes), chosen.difference_from(other)
    (low, high), change = difference.interval, ours.accuracy - theirs.accuracy
    outcome: Outcome = "erm" if is_unchanged and reference == "erm" else difference.outcome
    payer = _who_pays(chosen, other, parts) if parts else None
    is_withheld = outcome == "better" and payer is not None and payer[0] > difference.value
    outcome = "indistinguishable" if is_withheld else outcome
    if is_unchanged:
        sentences = [
            KEPT[reference],
            f"On the {split} split its worst {ours.unit} scores {percent(ours.worst_accuracy)}%, and its average "
            f"accuracy is {percent(ours.accuracy)}%.",
        ]
    else:
        headline = "withheld" if is_withheld else outcome
        sentences = [
            f"{headline_of(headline, ours.unit, reference)}: {percent(ours.worst_accuracy)}% on the {split} split, "
            f"against {percent(theirs.worst_accuracy)}% for {REFERENCES[reference]}"
            f"{' on the same budget' * (reference == 'erm')} ({100 * difference.value:+.1f} points; 95% interval "
            f"{100 * low:+.1f} to {100 * high:+.1f}).",
            f"Average accuracy went from {percent(theirs.accuracy)}% to {percent(ours.accuracy)}% "
            f"({100 * change:+.1f} points).",
        ]
    sentences += [payer[1]] if payer else []
    if unedited:
        sentences.append(
            f"Few {split} rows go against the shortcut, so it was dealt to them at random for these scores."
        )
    # Test rows with other group shares than the training rows can hide the price.
    before, after = unedited or (theirs.train_weighted_accuracy, ours.train_weighted_accuracy)
    if before is not None and after is not None and abs(after - before - change) > WORTH_SAYING:
        mix = "On the rows as they are, accuracy" if unedited else "With the groups mixed as in training, it"
        sentences.append(f"{mix} goes from {percent(before)}% to {percent(after)}%.")
    sentences += [CAVEATS[groups]] if groups in CAVEATS else []
    sentences += ["These rows also chose the model, which flatters it."] if split == "validation" else []
    return Verdict(
        outcome=outcome,
        text=" ".join(sentences),
        split=split,
        groups=groups,
        difference=difference,
        accuracy_change=change,
        chosen=ours,
        erm=theirs,
        reference=reference,
        is_unchanged=is_unchanged,
        is_withheld=is_withheld,
        edited=unedited is not None,
        examples=_examples(chosen) if groups == "model-labelled" and not unedited else [],
    )


def _who_pays(chosen: SplitPredictions, other: SplitPredictions, parts: Judge) -> tuple[float, str]:
    """The largest loss of a part that chance does not explain, and a sentence about that part."""
    before, after = (one.predictions == one.labels for one in (other, chosen))
    losses = sure_losses(parts, before, after)
    part = losses.argmax()
    old, new = parts.means(before)[part], parts.means(after)[part]
    if new >= old:
        return 0.0, "No cluster of similar rows clearly pays for it."
    label = chosen.label_names[chosen.labels[parts.rows[parts.numbers == part][0]]]
    who = f"{parts.sizes[part]:,} similar rows of the class {label}"
    return float(losses[part]), f"Those who pay most are {who}, which go from {percent(old)}% to {percent(new)}%."


def _examples(rows: SplitPredictions) -> list[dict[str, Any]]:
    """A few rows of each inferred group, since only looking at them tells what the cue is."""
    column, values = next(iter(rows.group_columns.items()))
    values, order = values.to_numpy(zero_copy_only=False), np.random.default_rng(0).permutation(len(rows.labels))
    examples = []
    for label, value in product(np.unique(rows.labels)[:MOST_CLASSES_SHOWN], np.unique(values)[::-1]):
        chosen = order[(rows.labels[order] == label) & (values[order] == value)][:EXAMPLES_OF_EACH]
        group = f"{rows.label_names[label]}, {column}={value}"
        examples += [{"group": group, "row_ids": rows.row_ids.take(chosen).to_pylist()}] if len(chosen) else []
    return examples
