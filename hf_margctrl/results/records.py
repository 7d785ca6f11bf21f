"""The parts of `results.json`. Accuracies are shares from 0 to 1, and intervals are at 95%."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from hf_margctrl.cues import Cue
from hf_margctrl.cues.words import WordCue
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.results.rates import Rates
from hf_margctrl.results.record import Record

if TYPE_CHECKING:
    import pandas as pd

Outcome = Literal["better", "worse", "indistinguishable", "erm"]
WAITS_FOR_A_NAME = "it goes with mistakes, as honest evidence can too, so it waits for you to name it"
NOT_CLEARED = "This does not clear the model: it may lean on a suspect that was not trained out."


class Group(Record):
    """A class crossed with attribute values. One without rows has no scores.

    `interval` is Wilson's. `exact_interval` also holds for a small group, and is the one that is shown.
    """

    label: str
    attributes: dict[str, str]
    n: int
    accuracy: float
    interval: list[float]
    exact_interval: list[float] | None = None
    loss: float | None = None
    margin: float | None = None

    @property
    def shown_interval(self) -> list[float]:
        return self.exact_interval or self.interval

    @property
    def name(self) -> str:
        return group_name(self)


class GroupTable(list[Group]):
    @classmethod
    def of(cls, stored: Iterable[Mapping[str, Any]]) -> "GroupTable":
        return cls(map(Group.of, stored))

    def worst_first(self) -> list[Group]:
        """Those that have rows."""
        return sorted((group for group in self if group.n), key=lambda group: group.accuracy)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each group: its label, attributes, size, accuracy, the ends of its interval, loss and margin."""
        import pandas as pd

        rows = []
        for group in self:
            low, high = group.interval or (None, None)
            own = {"n": group.n, "accuracy": group.accuracy, "low": low, "high": high}
            own |= {key: group[key] for key in ("loss", "margin") if key in group}
            attributes = {f"group:{key}" if key in own else key: value for key, value in group.attributes.items()}
            rows.append({"label": group.label} | attributes | own)
        return pd.DataFrame(rows)


class SplitScores(Record):
    """Without attributes the groups are the classes, and there is no worst group."""

    n: int
    accuracy: float
    worst_group_accuracy: float | None
    worst_class_accuracy: float
    label_balanced_accuracy: float
    group_balanced_accuracy: float | None
    train_weighted_accuracy: float | None
    loss: float | None
    worst_group: Group | None
    overlapping: bool
    groups: GroupTable
    warnings: list[str]
    auroc: float | None = None
    calibration_error: float | None = None
    fingerprint: str | None = None
    rates: Rates | None = None  # where there is a positive label

    @property
    def labels(self) -> "dict[str, SplitScores]":
        """With several labels a row, the scores of each as a task of two classes."""
        return {name: SplitScores.of(own) for name, own in self.get("labels", {}).items()}

    @property
    def unit(self) -> str:
        return "group" if self.worst_group else "class"

    @property
    def worst_accuracy(self) -> float:
        return self.worst_group.accuracy if self.worst_group else self.worst_class_accuracy


class Flips(Record):
    """How many of `n` edited rows changed their prediction."""

    edit: str
    n: int
    flipped: int
    interval: list[float]


class EditTrial(Flips):
    control: Flips


class Confirmation(EditTrial):
    reverse: EditTrial | None = None

    @property
    def trials(self) -> list[EditTrial]:
        return [self, self.reverse] if self.reverse else [self]


class Description(Record):
    """`separation` is the chance that it fits an image with the cue better than one without."""

    text: str
    spec: str
    separation: float


class Naming(Record):
    """What a vision-language model sees in a sample of an image cue's rows. It is model-labelled."""

    name: str
    spec: str
    descriptions: list[Description]


class NamedCue(Record):
    """`spec` is what `--shortcut` takes for it, and `rule` is the cue as JSON."""

    kind: str
    spec: str | None = None
    rule: dict[str, Any] | None = None
    word: str | None = None
    naming: Naming | None = None
    of_label: str | None = None  # which of several labels it is a cue for

    @staticmethod
    def keys_for(cue: Cue) -> dict[str, Any]:
        word = cue.words[0] if isinstance(cue, WordCue) and len(cue.words) == 1 else None
        names = {"kind": cue.kind, "cue": cue.name, "name": cue.name, "word": word}
        return names | {"spec": cue.spec, "rule": cue.to_json()}

    @property
    def name(self) -> str:
        return str(self["cue"])

    def call(self, naming: Naming | None) -> None:
        """A cluster goes by these words from now on. A colour keeps its exact rule as well."""
        if naming:
            name = f"{self.name} ({naming.name})" if self.kind == "cue" else naming.name
            self.update(cue=name, name=name, spec=naming.spec, naming=naming)

    @property
    def cue(self) -> Cue:
        if self.rule:
            return Cue.from_json(self.rule)
        if self.word:
            return WordCue.of(self.word)
        raise InputError(f"These results name the cue {self.name!r}, but do not hold its rule. Repeat the audit.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, spec={self.spec!r})"


class Shortcut(NamedCue):
    """A cue that pushes rows of the class `label` towards another. `n` held-out rows of that class have it."""

    label: str
    n: int
    accuracy: float
    interval: list[float]
    rest_accuracy: float
    p_value: float
    towards: str | None = None
    examples: Sequence[str] = ()
    confirmation: Confirmation | None = None
    gives_class_away: bool = False  # most of one class has it, and few other rows do
    reason: str | None = None  # why it is only a weak spot
    why_left: str | None = None  # why a suspect was not trained out


class Discovery(Record):
    split: str
    tried: int
    tested: int
    found_on: int
    measured_on: int
    found: list[Shortcut]
    weak_spots: list[Shortcut]
    ignored_columns: Sequence[str] = ()
    seconds: dict[str, float] | None = None
    saved_groups: dict[str, Any] | None = None
    failed: str | None = None
    lacks: str | None = None  # what was left undone for want of a pretrained model


class Difference(Record):
    """Worst-group accuracy less a reference's."""

    value: float
    interval: list[float]
    metric: str | None = None

    @property
    def outcome(self) -> Outcome:
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "indistinguishable"


class Verdict(Record):
    """The `chosen` model against a reference, whose scores are under `erm`: plain training, or the given model."""

    outcome: Outcome
    text: str
    split: str
    groups: Literal["given", "model-labelled", "classes"]
    difference: Difference
    accuracy_change: float
    chosen: SplitScores
    erm: SplitScores
    reference: Literal["erm", "given"] = "erm"
    is_unchanged: bool = False  # the reference is what was saved
    is_withheld: bool = False  # it would be "better", had not part of a class lost more
    edited: bool = False  # the rows had their cues dealt at random
    examples: Sequence[dict[str, Any]] = ()
    trained_out: Sequence[NamedCue] = ()
    suspects: Sequence[Shortcut] = ()
    rows_to_mark: str | None = None  # a table in the run's folder, whose marks would settle an inferred cue
    of_label: str | None = None  # which of several labels these figures are of

    def add_suspects(self, found: Iterable[Shortcut]) -> None:
        """Each once, and none that was trained out. The text then says that there are some, but names no word."""
        by_subject: dict[tuple[str, str | None], Shortcut] = {}
        for one in (*self.suspects, *found):
            by_subject.setdefault(
                (one.cue.subject, one.of_label), Shortcut.of({**one, "why_left": one.why_left or WAITS_FOR_A_NAME})
            )
        gone = {(one.cue.subject, one.of_label) for one in self.trained_out}
        self.suspects = [one for subject, one in by_subject.items() if subject not in gone]
        if self.suspects and NOT_CLEARED not in self.text:
            self.text += f" {NOT_CLEARED}"


class ComparedRun(Record):
    name: str
    method: str | None
    model: str | None
    split: str
    scores: SplitScores
    difference: Difference | None


class Results(Record):
    """A whole `results.json`. What is not named here is read by its key, as in `results["settings"]`."""

    kind: Literal["train", "audit", "compare", "sweep"] | None = None
    splits: dict[str, SplitScores]
    shortcuts: Discovery | None = None
    verdict: Verdict | None = None
    runs: Sequence[ComparedRun] = ()
    files: Sequence[str] = ()
    command: str | None = None

    def named_cues(self) -> dict[str, NamedCue]:
        """By the ranks that `found:FOLDER#RANK` takes: 1, 2, ... for shortcuts, and after a letter for the others."""
        search, verdict = self.shortcuts, self.verdict
        lists: dict[str, Sequence[NamedCue]] = {"": search.found, "w": search.weak_spots} if search else {}
        lists |= {"s": verdict.suspects, "t": verdict.trained_out} if verdict else {}
        return {f"{letter}{rank}": item for letter, items in lists.items() for rank, item in enumerate(items, 1)}

    def point_specs_at(self, folder: object) -> None:
        """Give the cues that no spec can spell out one that names the folder where these results are."""
        for rank, item in reversed(self.named_cues().items()):
            if item.rule and (item.spec is None or item.spec.startswith("found:")):
                item.spec = f"found:{folder}#{rank}"
