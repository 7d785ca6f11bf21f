"""Several labels a row: which of them a shortcut touches, and one verdict from theirs."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Literal

import numpy as np

from hf_margctrl.auditing.pushes import Push
from hf_margctrl.auditing.search import LEVEL, class_leads
from hf_margctrl.data.columns import listing
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.repairing.proposals import LEAST_LEAD
from hf_margctrl.report.terminal import percent
from hf_margctrl.report.wording import REFERENCES, signed, signed_span
from hf_margctrl.results.records import NOT_CLEARED, NamedCue, Shortcut, Verdict

LEAST_PUSH = 0.15  # the share of rows whose prediction a cue changes, among those of one answer
MOST_TOLD, MOST_SUSPECTS = 5, 8
CHANGES = {"worse": "got worse", "better": "got better", "indistinguishable": "did not clearly change"}


def touched_labels(cues: Sequence[np.ndarray], answers: np.ndarray, predicted: np.ndarray) -> list[int]:
    """Those that go with some value of a cue, or whose predictions do; or else the one that comes nearest.

    A search takes seconds for each label, and most have nothing to do with a given shortcut.
    """
    strengths = np.zeros(answers.shape[1])  # as shares of what counts
    for label, has_cue in product(range(len(strengths)), (own == value for own in cues for value in np.unique(own))):
        rows = answers[:, label] != MISSING_CELL
        known, has, says = answers[rows, label], has_cue[rows], predicted[rows, label]
        pushes = (Push.count(known, has, own) for own in (says, ~says))
        gap = max((push.gap()[0] for push in pushes if push.p_value() <= LEVEL / len(strengths)), default=0)
        strengths[label] = max(strengths[label], class_leads(has, known).max() / LEAST_LEAD, gap / LEAST_PUSH)
    return np.flatnonzero(strengths >= min(strengths.max(), 1)).tolist()


def joint_verdict(verdicts: Mapping[str, Verdict], n_labels: int, reference: Literal["erm", "given"]) -> Verdict:
    """Its outcome and figures are those of the label that got worse or, if none did, of the one that gained most."""
    changed = sorted(
        (name for name, own in verdicts.items() if not own.is_unchanged),
        key=lambda name: (list(CHANGES).index(verdicts[name].outcome), -abs(verdicts[name].difference.value)),
    )
    shown = changed[0] if changed else min(verdicts, key=lambda name: verdicts[name].chosen.worst_accuracy)
    others = "left as given" if reference == "given" else "plainly trained (ERM)"
    sentences = [f"All {n_labels} labels' heads are {others}."]
    if changed:
        rest = f" The others are {others}." * (len(changed) < n_labels)
        sentences = [f"{len(changed)} of {n_labels} labels got a new head: {listing(changed, 10)}.{rest}"]
    sentences += [_sentence(name, verdicts[name], reference) for name in changed[:MOST_TOLD]]
    suspects = [Shortcut.of({**one, "of_label": name}) for name, own in verdicts.items() for one in own.suspects]
    suspects.sort(key=lambda one: one.interval[1] - one.rest_accuracy)
    gone = [NamedCue.of({**one, "of_label": name}) for name in changed for one in verdicts[name].trained_out]
    kept = ("outcome", "difference", "accuracy_change", "is_unchanged", "groups", "edited")
    return Verdict.of(
        verdicts[shown]
        | ({"outcome": "erm"} if not changed and reference == "erm" else {})
        | {"text": " ".join([*sentences, *[NOT_CLEARED] * bool(suspects)]), "reference": reference, "of_label": shown}
        | {"trained_out": gone, "suspects": suspects[:MOST_SUSPECTS]}
        | {"labels": [{"label": name} | {key: own[key] for key in kept} for name, own in verdicts.items()]}
    )


def _sentence(name: str, verdict: Verdict, reference: str) -> str:
    ours, theirs, difference = verdict.chosen, verdict.erm, verdict.difference
    caveats = ", with the shortcut dealt to the rows at random" * verdict.edited
    caveats += ", in model-labelled groups" * (verdict.groups == "model-labelled")
    return (
        f"For {name}, the worst {ours.unit} {CHANGES[verdict.outcome]}: {percent(ours.worst_accuracy)}% on the "
        f"{verdict.split} split{caveats}, against {percent(theirs.worst_accuracy)}% for {REFERENCES[reference]} "
        f"({signed(difference.value)} points; 95% interval {signed_span(difference.interval)}). Its average accuracy "
        f"went from {percent(theirs.accuracy)}% to {percent(ours.accuracy)}%."
    )
