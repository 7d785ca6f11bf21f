"""An audited split's scores, and the gate on them."""

import numpy as np

from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.data.limits import MOST_GROUPS
from hf_margctrl.errors import GateFailed, InputError
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.records import SplitScores

FAR_BELOW_CHANCE = 0.75  # as a share of what guessing scores


def scores_of(audited: Audited) -> SplitScores:
    rows, match = audited.rows, audited.match
    attributes = rows.attributes()
    if attributes and (count := len(attributes.cells) * len(rows.label_names)) > MOST_GROUPS:
        raise InputError(f"That makes {count:,} groups, over the limit of {MOST_GROUPS:,}. Give fewer --group_columns.")
    scores = rows.summary()
    scores.warnings += match.warnings() if match else []
    chance = 1 / len(np.unique(rows.labels))
    if chance < 1 and scores.label_balanced_accuracy < FAR_BELOW_CHANCE * chance:
        scores.warnings.append(
            f"Label-balanced accuracy is far below chance ({chance:.0%}). Check the label order, which --label_map "
            "sets. If the order is right, the model may lean on a shortcut that this data reverses."
        )
    return scores


def apply_gate(scores: SplitScores, bar: float, result: object) -> None:
    """Without group columns the groups are the classes, and the message says so."""
    if scores.overlapping and not scores.worst_group:
        raise InputError("No row is in any group, so --fail_under has nothing to judge. Check --group_columns.")
    worst = scores.groups.worst_first()[0]
    if worst.accuracy < bar:
        raise GateFailed(
            f"worst-{scores.unit} accuracy is {worst.accuracy:.4f} ({printable(worst.name)}; {worst.n:,} rows), "
            f"under --fail_under {bar:g}.",
            result,
        )
