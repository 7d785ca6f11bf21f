"""An audited split's scores, and the gates on them."""

from collections.abc import Iterator, Mapping

import numpy as np

from hf_margctrl.auditing.labels import FAR_BELOW_CHANCE
from hf_margctrl.auditing.shortcuts import Audited
from hf_margctrl.data.limits import MOST_GROUPS
from hf_margctrl.errors import GateFailed, InputError
from hf_margctrl.metrics.measures import GAPS, LOWER_IS_BETTER
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.records import SplitScores


def scores_of(audited: Audited) -> SplitScores:
    rows, match = audited.rows, audited.match
    attributes = rows.attributes()
    if attributes and (count := len(attributes.cells) * len(rows.label_names)) > MOST_GROUPS:
        raise InputError(f"That makes {count:,} groups, over the limit of {MOST_GROUPS:,}. Give fewer --group_columns.")
    scores = rows.summary()
    scores.warnings += match.warnings(rows.is_multi_label) if match else []
    chance = 0.5 if rows.is_multi_label else 1 / len(np.unique(rows.labels))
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


def apply_gates(scores: SplitScores, bars: Mapping[str, float], result: object) -> None:
    """Each bar holds for every group, or without groups for the whole split, and for each of several labels."""
    failures = []
    for measure, bar in bars.items():
        if not (values := dict(_values_of(measure, scores))):
            raise InputError(
                f"--gate has no {measure} to judge. It takes rows of both classes, for an AUC probabilities, and for a "
                "gap, BPSN or BNSP --group_columns."
            )
        sign, side = (1, "over") if measure in LOWER_IS_BETTER else (-1, "under")
        worst = max(values, key=lambda name: sign * values[name])
        if sign * values[worst] > sign * bar:
            failures.append(f"{measure} is {values[worst]:.4f} ({printable(worst)}), {side} --gate {bar:g}.")
    if failures:
        raise GateFailed(" ".join(failures), result)


def _values_of(measure: str, scores: SplitScores) -> Iterator[tuple[str, float]]:
    for rates in filter(None, (own.rates for own in scores.labels.values() or [scores])):
        rows = {} if measure in GAPS else {row.name: row[measure] for row in rates.groups or [rates.overall]}
        for name, estimate in (rows or {"between groups": rates.gaps[measure]}).items():
            if estimate:
                yield f"{rates.positive_label}; {name}", estimate.value
