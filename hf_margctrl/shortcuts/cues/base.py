"""What every cue answers. A kind of cue overrides what it can do, and the engine does without the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.results.records import Liking
from hf_margctrl.results.rule import Rule
from hf_margctrl.shortcuts.availability import Availability, availability_of
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import LEAST_EFFECT
from hf_margctrl.shortcuts.sample import Sample

YES, NO = "yes", "no"
UNKNOWN = ""  # the value of a row that a column leaves empty


class Change(NamedTuple):
    before: Inputs | None  # None is the row as it is
    after: Inputs
    # Of two edited versions, the one that pulls against the row's prediction. If that holds, so does the other.
    opposed: int | None = None


Changes = Callable[[np.ndarray], list[Change]]
Replacement = tuple[str, str]  # a regular expression, and what a tokenizer reads in its place


@dataclass(frozen=True)
class Edit:
    """A change of the cue in some `rows`, and a control that changes as much but leaves the cue alone."""

    description: str
    rows: np.ndarray
    changes: Changes
    control_description: str
    control_changes: Changes
    effect: Literal["adds", "removes", "swaps"] = "swaps"
    is_known: bool = False  # the model has answered for the edited rows already, so all are counted


class Cue(Rule):
    """A named rule that gives each row a value, and that can often be edited. It never reads the label.

    The audit proposes cues, `--shortcut` names them, and repair takes either.
    """

    kinds: ClassVar[tuple[str, ...]] = ()  # that this class finds, for `--cue_kinds`
    form: ClassVar[str] = ""  # what its specs start with
    example: ClassVar[str] = ""  # of a spec
    noun: ClassVar[str] = "a cue"  # for what may be published
    is_lossy: ClassVar[bool] = False  # moving it damages a row, so real counter-examples teach more
    least_effect: ClassVar[float] = LEAST_EFFECT  # of its edit
    # A weak effect of its edit counts only where the cue also goes with a class, or with "always" any effect.
    needs_association: ClassVar[Literal["never", "if weak", "always"]] = "if weak"

    # Finding it.

    @classmethod
    def parse(cls, text: str) -> "Cue":
        """From what follows the colon in a spec."""
        raise NotImplementedError

    @classmethod
    def standard(cls, sample: Sample) -> Iterator["Cue"]:
        """Those that every audit of such rows checks."""
        return iter(())

    @classmethod
    def propose(cls, sample: Sample) -> Iterator["Cue"]:
        """Yes-or-no cues, of which the engine tests those that go with mistakes or with a class."""
        return iter(())

    def fitted(self, sample: Sample) -> "Cue":
        """With whatever it takes from the rows, such as a column's bins. It refuses rows that cannot have it."""
        return self

    def whole(self, sample: Sample) -> "Cue":
        """The pattern that this proposal is a part of."""
        return self

    def obstacle(self, sample: Sample) -> str | None:
        """Why it cannot be checked on these rows."""
        return None

    # Reading it.

    def holds(self, sample: Sample) -> np.ndarray:
        raise TypeError(f"The cue {self.name!r} has more values than yes and no.")

    def values(self, sample: Sample) -> np.ndarray | None:
        """Each row's value, as text. None where it has too many to list, as a background has."""
        return np.where(self.holds(sample), YES, NO)

    def alternatives(self, sample: Sample) -> Iterator["Cue"]:
        """The yes-or-no cues that this one is made of."""
        yield self

    def alone(self, sample: Sample) -> list[list[str]]:
        """For each row, the tokens that a model of this cue alone may read."""
        values = self.values(sample)
        assert values is not None
        return [[value] for value in values.tolist()]

    def availability(self, sample: Sample, classes: np.ndarray) -> Availability:
        return availability_of(self.alone(sample), sample, classes)

    def liking(self, sample: Sample, predictions: np.ndarray | None) -> Liking | None:
        """Of two answers: how often the one with more of it wins."""
        return None

    def isolated(self, row: Inputs) -> Inputs | None:
        """The row with nothing but the cue, where the model itself can read that."""
        return None

    # Editing it.

    def can_be_moved(self, sample: Sample) -> bool:
        return False

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        """Each row with its donor's cue in place of its own."""
        raise NotImplementedError

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        """By default a row gets the cue of one with another prediction, and as a control of one with its own."""
        return self.swaps(sample, predictor, generator, self.name) if self.can_be_moved(sample) else []

    def swaps(
        self,
        sample: Sample,
        predictor: Predictor,
        generator: np.random.Generator,
        what: str,
        donors: np.ndarray | None = None,
    ) -> list[Edit]:
        unlike, alike = (donors_for(predictor.predictions, generator, is_alike, donors) for is_alike in (False, True))
        unlike, alike = (np.where(found >= 0, found, generator.permutation(sample.size)) for found in (unlike, alike))
        return [
            Edit(
                f"swap {what} with a row of another prediction",
                sample.every_row,
                self.taken_from(unlike, sample),
                "swap it with a row of the same prediction",
                self.taken_from(alike, sample),
            )
        ]

    def taken_from(self, donors: np.ndarray, sample: Sample) -> Changes:
        return lambda rows: [
            Change(None, row) for row in self.moved(sample.inputs(rows), sample.inputs(donors[rows]), sample)
        ]

    def replacements(self) -> list[Replacement]:
        """By which a tokenizer removes it. They are saved with the model, so they hold nothing from the rows."""
        return []

    def pieces(self) -> list["Cue"]:
        """The parts of it that need cures of their own."""
        return [self]

    # Judging it.

    def is_spurious(self, sample: Sample) -> bool:
        """Whether its kind speaks against it."""
        return False

    def may_be_a_reason(self, sample: Sample) -> bool:
        """Whether classes with these names may rightly depend on it."""
        return False

    @property
    def spec(self) -> str | None:
        """What `--shortcut` takes for it. None where only a stored audit can name it."""
        return None

    @property
    def title(self) -> str:
        """What it is called where that may be published."""
        return self.noun

    @property
    def word(self) -> str | None:
        """What a report highlights."""
        return None


class ChoiceCue(Cue):
    """A cue with a few values. For an audit, `only` makes it the yes-or-no cue of one of them."""

    only: str | None = field(default=None, kw_only=True)

    @property
    def choices(self) -> tuple[str, ...]:
        raise NotImplementedError

    def values(self, sample: Sample) -> np.ndarray:
        """Each row's choice, or `UNKNOWN`."""
        raise NotImplementedError

    def holds(self, sample: Sample) -> np.ndarray:
        return self.values(sample) == self.only

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        for choice in self.choices:
            name, subject = f"{self.name}: {choice}", f"{self.subject}: {choice}"
            yield self if self.only else replace(self, name=name, subject=subject, only=choice)


def cue_classes() -> list[type[Cue]]:
    return list(Rule.types.values())


def donors_for(
    classes: np.ndarray, generator: np.random.Generator, is_alike: bool, among: np.ndarray | None = None
) -> np.ndarray:
    """For each row a random one of its own class, or of another. It is -1 where there is none."""
    donors = np.full(len(classes), -1)
    for number in np.unique(classes):
        in_class = classes == number
        if len(offered := np.flatnonzero((in_class == is_alike) & (True if among is None else among))):
            donors[in_class] = generator.choice(offered, in_class.sum())
    return donors


def refuse_unless(is_readable: bool, cue: Cue, needs: str) -> None:
    if not is_readable:
        raise InputError(f"The shortcut ({cue.name}) needs {needs}. Name another, such as a column:.")
