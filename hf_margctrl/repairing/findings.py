"""What a finished search trained out and what it only suspects, as cues with names that `--shortcut` takes."""

from functools import cached_property
from typing import Any

import numpy as np

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.named import cue_values
from hf_margctrl.auditing.pushes import Push
from hf_margctrl.auditing.reading import read_evidence
from hf_margctrl.cues import Cue
from hf_margctrl.cues.marks import MarksCue
from hf_margctrl.cues.overlap import repeats
from hf_margctrl.metrics.intervals import wilson_interval
from hf_margctrl.repairing.choice import Decision, best_erm
from hf_margctrl.repairing.inquiry import Inquiry
from hf_margctrl.repairing.proof import TOO_FEW, Sides
from hf_margctrl.repairing.suspects import Suspect, agreement_of
from hf_margctrl.results.records import NamedCue, Shortcut, Verdict

ROWS_TO_MARK, SHARE_UNUSUAL = 40, 0.7
LEAST_GAP, LEAST_GAP_OF_A_FAINT_CUE = 0.15, 0.3  # in the head's accuracy, between rows with a cue and against it
MOST_CLUSTERS_LISTED = 2
MOST_TEXTS_READ, WORDS_IN_A_NAME, VALUES_IN_A_NAME = 5000, 3, 4
READS_AS_EVIDENCE = "a head that never saw it reads it the same way, so it may be honest evidence"
NOT_TRIED = "the budget ended before it was tried"
NOT_CHOSEN = "no model without it did clearly better on the held-out rows"


class Findings:
    def __init__(self, inquiry: Inquiry, decision: Decision) -> None:
        self._inquiry, self._pool, self._leads = inquiry, inquiry.pool, inquiry.leads
        self._gone = () if decision.chosen is decision.erm else decision.chosen.cues
        is_head = decision.chosen in inquiry.heads.trials
        self._head = decision.chosen if is_head else best_erm(inquiry.heads.trials, inquiry.classes)
        self._own, self._label_names = (
            ~self._pool.is_dealt,
            self._pool.train.rows.label_names or list(map(str, range(inquiry.heads.n_classes))),
        )
        self._cues: dict[int, list[Cue]] = {}

    def trained_out(self) -> list[NamedCue]:
        return [NamedCue(**NamedCue.keys_for(cue)) for number in self._gone for cue in self._cues_of(number)]

    def suspects(self) -> list[Shortcut]:
        """Those that the head leans on most come first, and words that read as evidence last."""
        found = []
        for number in self._left:
            suspect, why = self._inquiry.suspects[number], self._why_left(number)
            found += [
                self._measured(cue, ~agrees, self._pool.plainest, why)
                for cue, agrees in zip(self._cues_of(number), suspect.agrees, strict=True)
            ]
        for cue in self._leads.meaningful:
            assert self._leads.data
            values = np.concatenate([cue_values(self._leads.data, cue, split) for split in ("train", "validation")])
            agrees = agreement_of(values[self._pool.twins], self._pool.labels, self._own)
            found.append(self._measured(cue, ~agrees, self._own, READS_AS_EVIDENCE))
        return found

    def put_into_words(self, verdict: Verdict, advisers: Advisers) -> None:
        """Name the first inferred image cue by a description of each of its values, from the training rows."""
        suspects, data = self._inquiry.suspects, self._leads.data
        number = next((one for one in (*self._gone, *self._left) if not suspects[one].leads), None)
        if number is None or not data or not (namer := advisers.namer(data, "train")):
            return
        rows = self._own & ~self._pool.is_validation
        naming = namer.name_values(suspects[number].values[rows], self._pool.labels[rows])
        for one in (*verdict.trained_out, *verdict.suspects):
            if one.rule and one.cue == self._cues_of(number)[0]:
                one.call(naming)

    def rows_to_mark(self) -> MarksCue | None:
        """With the search's guesses, where marks would settle an inferred cue: it was left in, or rests on few rows."""
        suspects = self._inquiry.suspects
        shaky = [cue for cue in self._gone if Sides(suspects[cue], self._pool).n_against < ROWS_TO_MARK]
        inferred = [self._cues_of(cue)[0] for cue in (*self._left, *shaky) if not suspects[cue].leads]
        return next((cue for cue in inferred if isinstance(cue, MarksCue) and self._leads.data), None)

    @cached_property
    def _left(self) -> list[int]:
        suspects, labels = self._inquiry.suspects, self._pool.labels[self._pool.plainest]
        gaps = {}
        for number, suspect in enumerate(suspects):
            sides = Sides(suspect, self._pool)
            against, along = sides.accuracies(self._head)
            is_untestable = bool(suspect.leads) and self._inquiry.doubts.get(number) == TOO_FEW
            is_asked_for = number == 0 and self._inquiry.has_joint
            least = LEAST_GAP_OF_A_FAINT_CUE if suspect.is_faint else LEAST_GAP
            if number not in self._gone and (along - against >= least or is_untestable or is_asked_for):
                gaps[number] = along - against if sides.n_against else 0
        left: list[int] = []
        for number in sorted(gaps, key=lambda one: (suspects[one].is_faint, not suspects[one].leads, -gaps[one])):
            own, earlier = suspects[number], [suspects[other] for other in (*self._gone, *left)]
            n_clusters = sum(not other.leads for other in earlier)
            ours, *theirs = (one.values[self._pool.plainest] for one in (own, *earlier))
            is_new = not any(repeats(other, ours, labels) or repeats(ours, other, labels) for other in theirs)
            if own.leads:
                left += [number] * (not any(repeats(ours, gone, labels) for gone in theirs[: len(self._gone)]))
            elif is_new and n_clusters < (1 if own.is_faint else MOST_CLUSTERS_LISTED):
                left.append(number)
        return left

    def _why_left(self, number: int) -> str:
        was_tried = any(number in trial.cues for trial in self._inquiry.heads.trials)
        return self._inquiry.doubts.get(number, NOT_CHOSEN if was_tried else NOT_TRIED)

    def _cues_of(self, number: int) -> list[Cue]:
        if number not in self._cues:
            suspect = self._inquiry.suspects[number]
            self._cues[number] = [self._leads.cues[lead] for lead in suspect.leads] or [self._as_marks(suspect)]
        return self._cues[number]

    def _as_marks(self, suspect: Suspect) -> MarksCue:
        """An inferred cue, by its guesses for the rows that say most: mainly unusual ones, of every class and value."""
        labels, values, against = (own[self._own] for own in (self._pool.labels, suspect.values, suspect.is_against))
        order = np.random.default_rng(0).permutation(len(labels))
        cells = (labels * (values.max() + 1) + values)[order]
        by_cell = np.argsort(cells, kind="stable")
        ranks = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
        order = order[by_cell[np.argsort(ranks, kind="stable")]]
        unusual = order[against[order]][: int(SHARE_UNUSUAL * ROWS_TO_MARK)]
        rows = np.sort(np.concatenate([unusual, order[~against[order]][: ROWS_TO_MARK - len(unusual)]]))
        ids = self._row_ids(rows)
        marks, classes = (
            (f"value {value + 1}" for value in values[rows]),
            (self._label_names[own] for own in labels[rows]),
        )
        return MarksCue("marks", self._in_words(suspect), suspect.name, tuple(ids), tuple(marks), tuple(classes))

    def _row_ids(self, rows: np.ndarray) -> list[str]:
        """Of sorted rows among those that were not dealt."""
        if not (data := self._leads.data):
            return list(map(str, rows))
        n_train = data.sizes["train"]
        parts = {"train": rows[rows < n_train], "validation": rows[rows >= n_train] - n_train}
        return [one for split, own in parts.items() for one in data.take(split, own, ["row_id"])["row_id"].to_pylist()]

    def _in_words(self, suspect: Suspect) -> str:
        """For text, by the words that go with each value once the classes are evened out."""
        data, values = self._leads.data, suspect.values[self._pool.plainest]
        if not data or "word" not in data.modality.cue_kinds:
            return f"an inferred cue with {len(np.unique(values))} values, which the model's features cluster by"
        rows = np.random.default_rng(0).permutation(data.sizes["train"])[:MOST_TEXTS_READ]
        evidence = read_evidence(data, "train", rows, None, ["word"])
        values, weights = values[rows], Sides(suspect, self._pool).weights[self._pool.plainest][rows]
        (having, words), vocabulary, named = evidence.word_pairs, list(evidence.rows_with_word), []
        for value in np.argsort(-np.bincount(values))[: min(VALUES_IN_A_NAME, len(np.unique(values)))]:
            inside, outside = (
                np.bincount(words, own[having]) / max(own.sum(), 1e-9)
                for own in (weights * (values == value), weights * (values != value))
            )
            best = (vocabulary[word] for word in np.argsort((outside - inside) / np.sqrt(inside + outside + 0.02)))
            named.append(", ".join(f'"{word}"' for word in list(filter(str.isalnum, best))[:WORDS_IN_A_NAME]))
        return f"an inferred topic: {' against '.join(named)}"

    def _measured(self, cue: Cue, against: np.ndarray, counted: np.ndarray, why: str) -> Shortcut:
        """By the head's held-out predictions, in the class that the rows against the cue cost most."""
        labels, correct = self._pool.labels, self._head.correct
        label = int(np.bincount(labels, counted & against & ~correct).argmax())
        own, rest = (correct[counted & (labels == label) & side] for side in (against, ~against))
        scores: dict[str, Any] = {
            "n": len(own),
            "accuracy": float(own.sum() / max(len(own), 1)),
            "interval": [float(end) for end in wilson_interval(own.sum(), np.array(len(own)))] if len(own) else [0, 1],
            "rest_accuracy": float(rest.sum() / max(len(rest), 1)),
            "p_value": float(Push.count(labels[counted], against[counted], ~correct[counted]).p_value()),
        }
        return Shortcut(**Shortcut.keys_for(cue), label=self._label_names[label], **scores, why_left=why)
