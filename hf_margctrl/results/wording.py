"""Outcomes, numbers and users' text, as sentences and cells give them."""

import re
from collections.abc import Sequence
from typing import Any

from hf_margctrl.results.records import Check, NamedCue, Repeats, RowPairs, Shortcut, Verdict

MOST_SUSPECTS = 8
# Specs that hold no word of the rows.
PUBLIC_SPEC = re.compile(r"column:[^#]+|pair:.+|part:.+|phrases:\w+|family:(countries|identities|names)|\w+")
REFERENCES = {"erm": "ERM", "given": "the given model"}


def cue_lists(verdict: Verdict) -> list[str]:
    gone = [_with_label(cue) + f" ({' and '.join(cue.cures)})" * bool(cue.cures) for cue in verdict.trained_out]
    lines = [f"Trained out: {'; '.join(gone)}."] if gone else []
    lines += [
        f"Suspected, and not trained out: {_with_label(found)}{f' ({found.why_left})' if found.why_left else ''}."
        for found in verdict.suspects[:MOST_SUSPECTS]
    ]
    n_more = len(verdict.suspects) - MOST_SUSPECTS
    return lines + [f"results.json has {counted(n_more, 'more suspect')}."] * (n_more > 0)


def with_direction(found: Shortcut) -> str:
    return _with_label(found) + f", towards {'the class ' * str(found.towards).isdigit()}{found.towards}" * bool(
        found.towards
    )


def evidence_for(found: Shortcut) -> list[str]:
    """A sentence for each measure that was made."""
    sentences = []
    for trial in found.confirmation.trials if found.confirmation else ():
        control = f", and a control edit {share(trial.control.rate)}" * bool(trial.control.n)
        sentences.append(f"An edit ({trial.edit}) flips {share(trial.rate)} of the predictions{control}.")
    if liking := found.liking:
        picks = "" if liking.model is None else f"the model picks it in {share(liking.model)} and "
        return [
            *sentences,
            f"Of the {counted(liking.n, 'row')} in which one answer is {liking.quality}, {picks}the labels "
            f"{'' if picks else 'pick it '}in {share(liking.labels)}.",
        ]
    if found.accuracy is not None and found.rest_accuracy is not None:
        which = "with it" if found.counter_examples in (None, found.name) else f"like this: {found.counter_examples}"
        sentences.append(
            f"In the class {found.label}, the model is right on {share(found.accuracy)} of the "
            f"{counted(found.n, 'row')} "
            f"{which}, and on {share(found.rest_accuracy)} of the others."
        )
    if found.availability is not None and found.chance is not None:
        sentences.append(
            f"Alone, it gives the label of {share(found.availability)} of each class, where guessing gives "
            f"{share(found.chance)}."
        )
    return sentences


def outcome_of(check: Check) -> str:
    if check.passed is None:
        return f"not checked: {check.note}"
    return "passed" if check.passed else "is it a fair reason?" if check.is_question else "FAILED"


def repeat_counts(repeats: Repeats) -> dict[str, RowPairs]:
    return {
        "repeat an earlier row": repeats.exact,
        "repeat a row of another split": repeats.across_splits,
        "nearly repeat a row of another split": repeats.near,
        "repeat a row that has another label": repeats.conflicting,
    }


def _with_label(cue: NamedCue) -> str:
    return cue.name + (f", for {cue.of_label}" if cue.of_label else "")


def share(value: float) -> str:
    return f"{percent(value)}%"


def signed(change: float) -> str:
    points = round(100 * change, 1)
    return f"{points:+.1f}".replace("-", "\N{MINUS SIGN}") if points else "0.0"


def signed_span(interval: Sequence[float]) -> str:
    return " to ".join(map(signed, interval))


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"


def never_a_formula(cell: Any) -> Any:
    """Text that a spreadsheet would run gets an apostrophe. A signed number is harmless."""
    is_active = isinstance(cell, str) and re.match(r"\s*[=+@-](?![\d.]*$)", cell)
    return f"'{cell}" if is_active else cell


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def span(interval: Sequence[float]) -> str:
    return " to ".join(map(percent, interval))


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
