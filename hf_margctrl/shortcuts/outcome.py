"""What a finished search trained out and what it left in, as cues with names that `--shortcut` takes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hf_margctrl.metrics.folds import codes_of, ranks_within
from hf_margctrl.metrics.intervals import interval_of
from hf_margctrl.results.records import NamedCue, Shortcut, Verdict
from hf_margctrl.shortcuts.attributes import Attribute
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.marks import MarksCue
from hf_margctrl.shortcuts.findings import described, named_cue
from hf_margctrl.shortcuts.measure import Measured
from hf_margctrl.shortcuts.naming import Namer
from hf_margctrl.shortcuts.problem import ADDED
from hf_margctrl.shortcuts.rules import ROWS_FOR_A_GROUP
from hf_margctrl.shortcuts.search import Search
from hf_margctrl.shortcuts.statistics import Crosstabs
from hf_margctrl.shortcuts.trials import Cure, given_groups, groups_for

ROWS_TO_MARK, SHARE_UNUSUAL = 40, 0.7
MOST_TEXTS_READ, WORDS_IN_A_NAME, VALUES_IN_A_NAME = 5000, 3, 4


class Outcome:
    def __init__(self, search: Search) -> None:
        self._search, self._sample = search, search.problem.sample
        self._cure = Cure() if search.best.is_reference else search.best.setting.cure
        self._marks: dict[Attribute, MarksCue] = {}

    @property
    def cues(self) -> list[Cue]:
        """Those that were trained out."""
        adjusted = (attribute.cue or self._as_marks(attribute) for attribute in self._cure.adjusted)
        return list(dict.fromkeys([*self._cure.edited, *adjusted]))

    @property
    def reason(self) -> str:
        search = self._search
        if search.problem.is_repair and search.cure:
            is_kept = search.best is search.reference
            return (
                "No repair did clearly better on the held-out rows."
                if is_kept
                else "It is the smallest change of those that did best on the held-out rows."
            )
        if given_groups(search.problem) and not search.problem.named:
            return "It did best on the validation groups."
        if search.cure:
            return "It did best on the held-out rows with and against the shortcut."
        rule = "worst-class" if search.problem.by_worst_class else "label-balanced"
        if search.best is search.reference:
            return f"No shortcut was removed, and nothing clearly beat its held-out {rule} accuracy."
        return f"It had the best held-out {rule} accuracy."

    def candidates(self) -> list[dict[str, Any]]:
        """Each scored on the real held-out rows, by the user's groups, the counter-examples or the classes."""
        search, is_whole = self._search, bool(self._search.finalists)
        groups = groups_for(replace(search.cure, edited=()), search.plain.pool, is_whole)
        return [
            {
                "name": trial.name,
                "score": min(scored.score(trial.correct) for scored in groups),
                "chosen": trial is search.best,
                "erm": trial.is_reference,
            }
            for trial in search.finalists or search.trials
        ]

    def on_added_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Which of the user's counter-examples the plain head and the cured one get right, when held out."""
        search, rows = self._search, np.flatnonzero(self._search.problem.roles == ADDED)
        return (
            (search.plain.correct[rows], search.best.correct[rows])
            if self._cure.adds_rows and search.best.fit
            else None
        )

    def trained_out(self) -> list[NamedCue]:
        pool, adjusted = self._search.best.pool, [attribute.cue for attribute in self._cure.adjusted]

        def cures_of(cue: Cue) -> list[str]:
            pieces = cue.pieces() if cue in self._cure.edited else []
            edits = ["removed" if piece in pool.removed else "randomised" for piece in pieces]
            return list(dict.fromkeys(edits + ["adjusted for"] * (cue in adjusted or not pieces)))

        return [NamedCue(**named_cue(cue), cures=cures_of(cue)) for cue in self.cues]

    def suspects(self) -> list[Shortcut]:
        """By the plain model's held-out predictions."""
        search, suspects = self._search, []
        for left in search.left:
            if isinstance(left.found, Measured):
                suspects.append(described(left.found, *search.audited).changed(why_left=left.why))
            elif not any(attribute.is_guessed for attribute in self._cure.adjusted):
                suspects.append(self._measured(left.found, left.why))
        return suspects

    def put_into_words(self, verdict: Verdict) -> None:
        """Name the first inferred image cue by a description of each of its values."""
        if self._inferred and (namer := Namer.of(self._sample)):
            naming = namer.name_values(self._inferred[0].values, self._sample.known_labels)
            for listed in (*verdict.trained_out, *verdict.suspects):
                if listed.rule and listed.cue == self._as_marks(self._inferred[0]):
                    listed.call(naming)

    def rows_to_mark(self) -> MarksCue | None:
        """With the search's guesses, where marks would settle an inferred cue: it was left in, or rests on few rows."""
        is_settled = any(attribute.is_against.sum() >= ROWS_TO_MARK for attribute in self._cure.adjusted)
        return self._as_marks(self._inferred[0]) if self._inferred and not is_settled else None

    @cached_property
    def _inferred(self) -> list[Attribute]:
        offered = (*self._cure.adjusted, *(left.found for left in self._search.left))
        return [found for found in offered if isinstance(found, Attribute) and not found.cue]

    def _as_marks(self, attribute: Attribute) -> MarksCue:
        """An inferred cue, by its guesses for the rows that say most: mainly unusual ones, of every class and value."""
        if attribute not in self._marks:
            labels, against = attribute.labels, attribute.is_against
            ranks = ranks_within(codes_of(labels, attribute.values), np.random.default_rng(0).random(len(labels)))
            order = np.argsort(ranks, kind="stable")
            order = order[self._search.problem.roles[order] != ADDED]
            unusual = order[against[order]][: int(SHARE_UNUSUAL * ROWS_TO_MARK)]
            rows = np.sort(np.concatenate([unusual, order[~against[order]][: ROWS_TO_MARK - len(unusual)]]))
            marks = tuple(f"value {value + 1}" for value in attribute.values[rows])
            known = (
                tuple(self._sample.row_ids(rows)),
                marks,
                tuple(self._sample.label_names[label] for label in labels[rows]),
            )
            self._marks[attribute] = MarksCue("marks", self._in_words(attribute), attribute.title, *known)
        return self._marks[attribute]

    def _in_words(self, attribute: Attribute) -> str:
        """For text, by the words that go with each value once the classes are evened out."""
        sizes = np.bincount(attribute.values)
        if not self._sample.is_text:
            return f"an inferred cue with {len(sizes)} values, which the model's features cluster by"
        rows = np.sort(np.random.default_rng(0).permutation(self._sample.size)[:MOST_TEXTS_READ])
        having = {word: found for word, found in self._sample.select(rows).rows_with_word.items() if word.isalnum()}
        values, cells = attribute.values[rows], codes_of(attribute.labels, attribute.is_against)[rows]
        weights, named = 1 / np.bincount(cells).clip(ROWS_FOR_A_GROUP)[cells], []
        for value in np.argsort(-sizes)[:VALUES_IN_A_NAME]:
            sides = (weights * (values == value), weights * (values != value))
            inside, outside = (
                np.array([side[found].sum() for found in having.values()]) / max(side.sum(), 1e-9) for side in sides
            )
            best = np.argsort((outside - inside) / np.sqrt(inside + outside + 0.02))[:WORDS_IN_A_NAME]
            named.append(", ".join(f'"{word}"' for word in np.array(list(having))[best]))
        return f"an inferred topic: {' against '.join(named)}"

    def _measured(self, attribute: Attribute, why: str) -> Shortcut:
        """In the class that its counter-examples cost most."""
        labels, against = attribute.labels, attribute.is_against
        correct = self._search.plain.correct
        label = int(np.bincount(labels, against & ~correct).argmax())
        cued, rest = (correct[(labels == label) & side] for side in (against, ~against))
        return Shortcut(
            **named_cue(self._as_marks(attribute)),
            label=self._sample.label_names[label],
            n=len(cued),
            accuracy=float(cued.mean()) if len(cued) else None,
            interval=interval_of(cued, None) if len(cued) else None,
            rest_accuracy=float(rest.mean()) if len(rest) else None,
            p_value=Crosstabs.count(labels, against, ~correct).p_value(),
            why_left=why,
        )
