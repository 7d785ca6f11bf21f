"""An audited split's scores, and the gates on them."""

from collections.abc import Iterator, Mapping

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.limits import MOST_GROUPS
from hf_margctrl.errors import GateFailed, InputError
from hf_margctrl.metrics.measures import GAPS, LOWER_IS_BETTER
from hf_margctrl.models.classifiers.labels import FAR_BELOW_CHANCE, LabelMatch
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Results, SplitScores
from hf_margctrl.results.stored import choose_split
from hf_margctrl.results.wording import printable
from hf_margctrl.settings.audit import FLIP_RATE, AuditSettings


def scores_of(rows: SplitPredictions, match: LabelMatch | None) -> SplitScores:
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


def _refuse_if_under(scores: SplitScores, bar: float, result: object) -> None:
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


def apply_gates(results: Results, settings: AuditSettings, baseline: Results | None, result: object) -> None:
    """Each bar holds for every check and group. With a `baseline`, it is on how much worse each has become."""
    if settings.fail_under is not None:
        _refuse_if_under(next(iter(results.splits.values())), settings.fail_under, result)
    failures = []
    for measure, bar in settings.gates.items():
        values, sign = _values_of(measure, results), 1 if measure in (*LOWER_IS_BETTER, FLIP_RATE) else -1
        if not values:
            needs = (
                "texts, images or a named cue that can be edited"
                if measure == FLIP_RATE
                else ("rows of both classes, for an AUC probabilities, and for a gap, BPSN or BNSP --group_columns")
            )
            raise InputError(f"--gate has no {measure} to judge. It takes {needs}.")
        if baseline is None:
            worst = max(values, key=lambda name: sign * values[name])
            is_failed, told = sign * values[worst] > sign * bar, "over" if sign > 0 else "under"
        else:
            earlier = _earlier_values(measure, baseline, values)
            worst = max(earlier, key=lambda name: sign * (values[name] - earlier[name]))
            is_failed = round(sign * (values[worst] - earlier[worst]), 9) > bar
            told = f"and {earlier[worst]:.4f} in the baseline, which is worse by more than"
        if is_failed:
            failures.append(f"{measure} is {values[worst]:.4f} ({printable(worst)}), {told} --gate {bar:g}.")
    if failures:
        raise GateFailed(" ".join(failures), result)


def refuse_unfit_baseline(baseline: Results, settings: AuditSettings) -> None:
    if lacking := [measure for measure in settings.gates if not _values_of(measure, baseline)]:
        raise InputError(
            f"The --baseline run has no {listing(lacking)}. Audit its model again, as this one is audited."
        )


def _earlier_values(measure: str, baseline: Results, values: Mapping[str, float]) -> dict[str, float]:
    """A check that the baseline lacks counts from no flips at all."""
    earlier = _values_of(measure, baseline, is_baseline=True)
    if not (shared := {name: earlier.get(name, 0.0) for name in values if name in earlier or measure == FLIP_RATE}):
        raise InputError(f"The --baseline run has its {measure} for other groups. Give both the same --group_columns.")
    return shared


def _values_of(measure: str, results: Results, is_baseline: bool = False) -> dict[str, float]:
    if measure != FLIP_RATE:
        scores = results.splits[choose_split(results.splits, None)] if results.get("splits") else None
        return dict(_rates_of(measure, scores)) if scores else {}
    checks = results.shortcuts.checks if results.shortcuts else ()
    # A model is meant to read a table's columns, and to mind a swap of either text of a pair.
    gated = (
        check
        for check in checks
        if is_baseline or check.is_named or not (check.is_question or (check.kind == "part" and check.passed))
    )
    return {check.spec or check.name: check.flip_rate for check in gated if check.flip_rate is not None}


def _rates_of(measure: str, scores: SplitScores) -> Iterator[tuple[str, float]]:
    for rates in filter(None, (label.rates for label in scores.labels.values() or [scores])):
        rows = {} if measure in GAPS else {row.name: row[measure] for row in rates.groups or [rates.overall]}
        for name, estimate in (rows or {"between groups": rates.gaps[measure]}).items():
            if estimate:
                yield f"{rates.positive_label}; {name}", estimate.value
