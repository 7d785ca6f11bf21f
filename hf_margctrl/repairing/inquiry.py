"""Which heads to try, in what order, and which suspects they prove. Each trial is chosen in the light of the last."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from sklearn.metrics import mutual_info_score

from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.repairing.choice import (
    Judge,
    Trial,
    about_as_good_as_the_best_erm,
    best_erm,
    first_of_the_best,
    score_by,
)
from hf_margctrl.repairing.head_search import Fitted, HeadSearch, Setting
from hf_margctrl.repairing.leads import Leads
from hf_margctrl.repairing.parts import coherent_parts
from hf_margctrl.repairing.proof import A_TAIL, NOTHING_LEFT, Sides, doubt_about, is_a_tail, may_only_undo
from hf_margctrl.repairing.suspects import ARBITRARY, DISTINCT, KNOWN, inferred_suspects, is_honest, lead_suspect

# In the order of trying, so that a small budget already spans the range.
PENALTIES = (3e-3, 3e-2, 3e-4, 0.3, 1e-2, 1e-3, 0.1, 1e-4, 3e-5, 1.0, 1e-5, 3e-6, 3.0)
ROUNDS = 2 * len(PENALTIES)
# On the distance from a given head, the closest first.
REPAIR_PENALTIES = (1.0, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
# An adjusted head rests on the rows against the cue. Its first penalty is this, times the features' total variance,
# over the number of those rows.
FIRST_PENALTY, PENALTY_STEP, STRENGTH_STEP = 0.039, 4.0, 0.15
MOST_FIRST_PENALTY = 1.0
MOST_STEPS, MOST_SHORTCUTS = 3, 3
TELLS_AS_MUCH = 0.8  # of the label
CLEARLY_BETTER = 0.02  # than an earlier suspect, whose values are the surer
LOOSE_KINDS = {"cue": "a colour", "word": "of the pair of texts"}

Cues = tuple[int, ...]


class Inquiry:
    def __init__(self, heads: HeadSearch, leads: Leads) -> None:
        self.heads, self.leads, self.pool, self.suspects = heads, leads, heads.pool, heads.suspects
        self.classes, attributes = Judge.of_classes(self.pool.own_labels), self.pool.validation.rows.attributes
        has_groups = attributes and len(attributes.rows)
        self._given = [Judge.of_last_rows(attributes, self.pool.own_labels)] if attributes and has_groups else []
        self._known = self.pool, heads.probes.points, heads.n_classes
        self.doubts: dict[int, str] = {}
        n_joint = len(leads.cues) - leads.n_loose
        self.has_joint = n_joint > 0
        if n_joint:
            name = "the shortcut" + "s" * (n_joint > 1)
            bar = DISTINCT if leads.repairs else ARBITRARY
            self.suspects.append(lead_suspect(name, range(n_joint), bar, *self._known, heads.seed))
        for lead in range(n_joint, len(leads.cues)):
            cue = leads.cues[lead]
            name = cue.name if cue.kind == "column" else f"cue {len(self.suspects) + 1} ({LOOSE_KINDS[cue.kind]})"
            suspect = lead_suspect(name, [lead], KNOWN, *self._known, heads.seed)
            self.suspects.extend([] if is_honest(suspect, self.pool) else [suspect])

    @cached_property
    def parts(self) -> Judge:
        return coherent_parts(self.heads.probes.points, self.pool.own_labels, self.heads.seed)

    def plain_settings(self) -> Iterator[Setting]:
        return (Setting("erm", penalty, balanced) for balanced, penalty in product((True, False), PENALTIES))

    def repair_settings(self) -> list[Setting]:
        if not (self.leads.are_named or self.pool.train.dealt):
            self._infer(())
        return [
            Setting("erm", penalty, True, (cue,), 1.0, rows)
            for penalty, cue, rows in product(REPAIR_PENALTIES, range(len(self.suspects)), self._ways)
            if cue not in self.doubts
        ]

    def rival_settings(self) -> Iterator[Setting]:
        """Each must be run before the next is asked for. The best suspect is tuned for, and then kept for the next."""
        kept: Cues = ()
        if self.has_joint:
            yield from (self._first_setting((0,), rows) for rows in self._ways)
            if self.pool.train.dealt:  # words may stand for a topic, which dealing them leaves in
                yield replace(self._first_setting((0,), "own"), strength=1 + STRENGTH_STEP)
            yield from self._tuning((0,))
            kept = self.proven()[:1]
        if self.leads.are_named:
            return
        loose = list(range(self.has_joint, len(self.suspects)))
        while len(kept) < MOST_SHORTCUTS:
            waiting = [cue for cue in loose if cue not in kept] + self._infer(kept)
            first = self._strongest(waiting)
            for cue in sorted(waiting, key=lambda cue: cue not in first):
                if cue not in first and not self._given and self._next_shortcut(kept, among_faint=False) is not None:
                    break
                yield from self._screening(kept, cue)
            if (winner := self._next_shortcut(kept)) is None:
                break
            kept = (*kept, winner)
            yield from self._tuning(kept)
            if self.suspects[winner].is_faint:
                break
        suited = about_as_good_as_the_best_erm(self.heads.trials, self.classes)
        penalty = max(self.heads.settings[trial.name].penalty for trial in suited)
        yield from (Setting("sd", penalty / times) for times in (1, 10) if not kept)

    def eligible(self) -> list[Trial]:
        """Without the repairs that may only undo what the given model has learnt."""
        trials = self.heads.trials

        def is_harmful(trial: Trial) -> bool:
            inferred = (self.suspects[cue] for cue in trial.cues if self.suspects[cue].mixture)
            return any(may_only_undo(trials[0], trial, suspect.is_against, self.classes) for suspect in inferred)

        return [trial for trial in trials if not (self.leads.repairs and is_harmful(trial))]

    def proven(self) -> Cues:
        """The shortcuts, by the trials so far. `doubts` says what speaks against the other suspects."""
        kept: Cues = ()
        while (winner := self._next_shortcut(kept)) is not None:
            kept = (*kept, winner)
        return kept

    def most_telling_cue(self) -> int | None:
        """The cue with the fewest values among those that tell about the most of the training labels."""
        told = list(map(self._told_by, range(len(self.suspects))))
        close = [cue for cue, amount in enumerate(told) if amount >= 0.95 * max(told)]
        return min(close, key=lambda cue: len(np.unique(self.suspects[cue].values)), default=None)

    def _strongest(self, cues: Sequence[int]) -> list[int]:
        """Faint ones aside. A cue that tells less may be a side of another, as a white ground is of a style."""
        told = {cue: self._told_by(cue) for cue in cues if not self.suspects[cue].is_faint}
        return [cue for cue, amount in told.items() if amount >= TELLS_AS_MUCH * max(told.values())]

    def _told_by(self, cue: int) -> float:
        rows = ~self.pool.is_validation & ~self.pool.is_dealt
        return float(mutual_info_score(self.pool.labels[rows], self.suspects[cue].values[rows]))

    @property
    def _ways(self) -> Sequence[Fitted]:
        return ("dealt", "both", "own") if self.pool.train.dealt else ("own",)

    def _infer(self, kept: Cues) -> list[int]:
        """Add what the features suggest besides these cues, and return its numbers."""
        if self.leads.data and self.leads.data.modality.encoded_as:
            return []  # a table's features are its columns, which are tried by name
        edited = [0] * (self.pool.train.dealt is not None)  # dealt at random, it would still be the clearest cluster
        n_before, known = len(self.suspects), [self.suspects[cue] for cue in dict.fromkeys([*edited, *kept])]
        self.suspects += inferred_suspects(*self._known, self.heads.seed, kept=known, first_number=n_before + 1)
        new = range(n_before, len(self.suspects))
        self.doubts |= {cue: A_TAIL for cue in new if not self._given and is_a_tail(self.suspects[cue], self.pool)}
        return [cue for cue in new if cue not in self.doubts]

    def _first_setting(self, cues: Cues, rows: Fitted) -> Setting:
        fitted = (self.pool.is_dealt == (rows == "dealt")) | (rows == "both")
        n_against = min((self.suspects[cue].is_against & fitted).sum() for cue in cues)
        penalty = (
            FIRST_PENALTY * self.heads.probes.total_variance / min(self.heads.n_classes - 1, 4) / max(n_against, 1)
        )
        return Setting("erm", _rounded(min(penalty, MOST_FIRST_PENALTY)), True, cues, 1.0, rows)

    def _screening(self, kept: Cues, cue: int) -> Iterator[Setting]:
        first = self._first_setting((*kept, cue), self.best_setting(kept).rows if kept else "own")
        yield first
        if (suspect := self.suspects[cue]).is_faint:
            return
        # What is left of a loud cue drowns the evidence in a head that is held too small.
        yield replace(first, penalty=_rounded(first.penalty / PENALTY_STEP**2))
        # Mistakes in a guessed cue leave some of the shortcut in, which more strength makes up for.
        if suspect.is_guessed and not any(map(Sides(suspect, self.pool).is_even, self._trials_of((*kept, cue)))):
            yield replace(first, strength=1 + STRENGTH_STEP)

    def _trials_of(self, cues: Cues) -> list[Trial]:
        return [trial for trial in self.heads.trials if trial.cues == cues]

    def _tuning(self, cues: Cues) -> Iterator[Setting]:
        """From the best setting so far, along the strength and then the penalty, for as long as that gains."""
        is_guessed = any(self.suspects[cue].is_guessed for cue in cues)
        judges = self._judges(cues)
        for times, more in [(1, STRENGTH_STEP), (PENALTY_STEP, 0), (1 / PENALTY_STEP, 0), (1, -STRENGTH_STEP)]:
            last = self._best(cues, judges)
            for _ in range(MOST_STEPS):
                start = self.heads.settings[last.name]
                moved = replace(
                    start, penalty=_rounded(start.penalty * times), strength=round(start.strength + more, 2)
                )
                is_idle = more and not is_guessed and cues == (0,) and start.rows == "dealt"
                if is_idle or moved in self.heads.settings.values():
                    break
                yield moved
                earlier, last = last, self._trials_of(cues)[-1]
                if score_by(judges, last) <= score_by(judges, earlier):
                    break

    def best_setting(self, cues: Cues) -> Setting:
        return self.heads.settings[self._best(cues, self._judges(cues)).name]

    def _judges(self, cues: Iterable[int]) -> list[Judge]:
        own = [self.suspects[cue].judge(self.pool) for cue in cues]
        return [*self._given, *own] if self.leads.are_named else self._given or own

    def _best(self, cues: Cues, judges: Sequence[Judge]) -> Trial:
        if not cues:
            return best_erm(self.heads.trials, self.classes)
        return first_of_the_best([trial for trial in self.eligible() if trial.cues == cues], judges)

    def _next_shortcut(self, kept: Cues, among_faint: bool = True) -> int | None:
        """Of the suspects that are proven on top of those `kept`, the one whose head suits them all best."""
        reference, trials = self._best(kept, self._judges(kept)), self.eligible()
        tried = dict.fromkeys(trial.cues[-1] for trial in trials if trial.cues and trial.cues[:-1] == kept)
        proven = []
        for cue in tried:
            if doubt := self._doubt(cue, reference, [trial for trial in trials if trial.cues == (*kept, cue)]):
                self.doubts.setdefault(cue, doubt) if kept else self.doubts.update({cue: doubt})
            else:
                self.doubts.pop(cue, None)
                proven.append(cue)
        distinct = self._strongest(proven)
        proven = distinct if distinct or not among_faint else proven
        judges, winner, bar = self._judges(proven), None, -np.inf
        for cue in proven:
            if (score := score_by(judges, self._best((*kept, cue), judges))) > bar:
                winner, bar = cue, score + CLEARLY_BETTER
        return winner

    def _doubt(self, cue: int, reference: Trial, trials: Sequence[Trial]) -> str | None:
        suspect = self.suspects[cue]
        if not self.leads.are_named:
            return doubt_about(suspect, self.pool, reference, trials, self.parts if suspect.is_faint else None)
        # A description that restates the label leaves nothing to learn from.
        if any(isinstance(lead, ConceptCue) for lead in self.leads.cues):
            sides = Sides(suspect, self.pool)
            return None if any(map(sides.is_even, trials)) else NOTHING_LEFT
        return None


def _rounded(penalty: float) -> float:
    return float(f"{penalty:.2g}")
