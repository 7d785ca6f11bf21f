"""Outcomes, numbers and users' text, as sentences and cells give them."""

import re
from collections.abc import Sequence
from typing import Any

from hf_margctrl.report.terminal import percent
from hf_margctrl.results.records import NamedCue, Verdict

MOST_SUSPECTS = 8
REFERENCES = {"erm": "ERM", "given": "the given model"}
HEADLINES = {
    "better": "The worst {unit} got better",
    "worse": "The worst {unit} got worse",
    "indistinguishable": "The worst {unit} cannot be told apart from {reference}'s",
    "withheld": "The worst {unit} gained, but part of a class lost more",
    "erm": "Plain training (ERM) was best",
}


def headline_of(outcome: str, unit: str, reference: str) -> str:
    return HEADLINES[outcome].format(unit=unit, reference=REFERENCES[reference])


def cue_lists(verdict: Verdict) -> list[str]:
    lines = [f"Trained out: {'; '.join(map(_with_label, verdict.trained_out))}."] if verdict.trained_out else []
    lines += [
        f"Suspected, and not trained out: {_with_label(one)}{f' ({one.why_left})' if one.why_left else ''}."
        for one in verdict.suspects[:MOST_SUSPECTS]
    ]
    n_more = len(verdict.suspects) - MOST_SUSPECTS
    return lines + [f"results.json has {counted(n_more, 'more suspect')}."] * (n_more > 0)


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
