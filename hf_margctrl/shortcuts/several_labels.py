"""Several labels a row: which of them a shortcut touches, and one verdict from theirs."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Literal

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.results.records import NOT_CLEARED, NamedCue, Verdict
from hf_margctrl.results.verdict_text import verdict_text
from hf_margctrl.shortcuts.rules import LEAST_AVAILABILITY, LEVEL
from hf_margctrl.shortcuts.statistics import Crosstabs, class_leads

MOST_TOLD, MOST_SUSPECTS = 5, 8
WORST_FIRST = ("worse", "better", "indistinguishable")


def touched_labels(cues: Sequence[np.ndarray], answers: np.ndarray, predicted: np.ndarray) -> list[int]:
    """Those that go with some value of a cue, or whose predictions do; or else the one that comes nearest.

    A search takes seconds for each label, and most have nothing to do with a given shortcut.
    """
    strengths = np.zeros(answers.shape[1])
    for label, has_cue in product(
        range(len(strengths)), (values == value for values in cues for value in np.unique(values))
    ):
        rows = answers[:, label] != MISSING_CELL
        known, has, says = answers[rows, label], has_cue[rows], predicted[rows, label]
        sides = (Crosstabs.count(known, has, said) for said in (says, ~says))
        gap = max((tables.gap()[0] for tables in sides if tables.p_value() <= LEVEL / len(strengths)), default=0)
        strengths[label] = max(strengths[label], class_leads(has, known).max(), gap)
    return np.flatnonzero(strengths >= min(strengths.max(), LEAST_AVAILABILITY)).tolist()


def joint_verdict(verdicts: Mapping[str, Verdict], n_labels: int, reference: Literal["erm", "given"]) -> Verdict:
    """Its outcome and figures are those of the label that got worse or, if none did, of the one that gained most."""

    def change_of(verdict: Verdict) -> float:
        figure = verdict.on_edited_rows if verdict.rests_on == "edits" else verdict.difference
        return abs(figure.value) if figure else 0.0

    changed = [name for name, verdict in verdicts.items() if not verdict.is_unchanged]
    changed.sort(key=lambda name: (WORST_FIRST.index(verdicts[name].outcome), -change_of(verdicts[name])))
    shown = changed[0] if changed else min(verdicts, key=lambda name: verdicts[name]["chosen"].worst_accuracy)
    others = "left as given" if reference == "given" else "plainly trained (ERM)"
    sentences = [f"All {n_labels} labels' heads are {others}."]
    if changed:
        rest = f" The others are {others}." * (len(changed) < n_labels)
        sentences = [f"{len(changed)} of {n_labels} labels got a new head: {listing(changed, 10)}.{rest}"]
    for name in changed[:MOST_TOLD]:
        text = verdict_text(verdicts[name])
        sentences.append(f"For {name}, {text[0].lower()}{text[1:]}")
    suspects = [found.changed(of_label=name) for name, verdict in verdicts.items() for found in verdict.suspects]
    suspects.sort(key=lambda found: -found.strength)
    gone = [NamedCue.of({**cue, "of_label": name}) for name in changed for cue in verdicts[name].trained_out]
    kept = ("outcome", "rests_on", "difference", "on_edited_rows", "accuracy_change", "is_unchanged", "groups")
    return Verdict.of(
        verdicts[shown]
        | ({"outcome": "erm"} if not changed and reference == "erm" else {})
        | {"text": " ".join([*sentences, *[NOT_CLEARED] * bool(suspects)]), "reference": reference, "of_label": shown}
        | {"trained_out": gone, "suspects": suspects[:MOST_SUSPECTS]}
        | {"labels": [{"label": name} | {key: verdict[key] for key in kept} for name, verdict in verdicts.items()]}
    )
