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
    """Without attributes the groups are the classes, and there is no worst group.

    `label_balanced_accuracy` and `group_balanced_accuracy` are means over classes and over groups.
    `train_weighted_accuracy` weights the groups by their shares in training. `calibration_error` is of the top class,
    in 15 bins. With several labels a row, `n` counts filled cells, and `labels` has each label's own scores.
    """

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
    """An edit of the cue, beside a `control` that makes the same edit with other words or pixels."""

    control: Flips


class Confirmation(EditTrial):
    """What editing the cue does to held-out rows of the harmed class. `reverse` is the opposite edit."""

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
    """`spec` is what `--shortcut` takes for it, and `rule` is the cue as JSON.

    `name`, also stored as `cue`, says it in plain words, and `word` is what the report highlights.
    """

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
    """A cue that pushes rows of the class `label` towards another. `n` held-out rows of that class have it.

    `accuracy` and Wilson's `interval` are of those rows, and `rest_accuracy` is of the class's other rows. `p_value` is
    corrected for the cues tested, and `examples` are the ids of rows that it pushed. A weak spot's `reason` is one of
    these:

    - Hard in other classes too: rows of the favoured class also suffer from the cue.
    - Rare outside this class: a column's value marks a hard part of one class.
    - Labels look noisy: among rows with the word, nothing else tells the classes apart, though elsewhere it does.
    - May be honest evidence: light and dark vary smoothly, as an object's own shape makes them.
    - Honest evidence, to a pretrained model: the word reads as the class that it pushes to.
    - No clear effect: the cue was named, and failed the test.
    - Editing it changes next to nothing: both edits flip under 5% more rows than their controls.
    """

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
    """The search for shortcuts. It holds words, short phrases and column values, but no whole text or image.

    It `tried` cues on `found_on` rows, and `tested` the best on `measured_on` others. After training it covers the
    validation and test rows. If those are under 10,000 and the run is ERM or `auto` on a frozen backbone, it covers the
    training rows too, each predicted by a head that was fitted without it.
    """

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
    """The `chosen` model against a reference, whose scores are under `erm`: plain training, or the given model.

    `trained_out` and `suspects` are the cues that were removed, and those that were left in. With several labels a row,
    `labels` lists each one's outcome.
    """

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
    """One run of a comparison. Its `difference` is from the first run."""

    name: str
    method: str | None
    model: str | None
    split: str
    scores: SplitScores
    difference: Difference | None


class Results(Record):
    """A whole `results.json`. What is not named here is read by its key, as in `results["settings"]`.

    Every file has `format_version` and `versions`. A training run also has:

    - `method`, `hyperparameters`, `settings`, `model` and `dataset`: what was run, with the presets filled in.
    - `group_labels`: which groups training and selection used.
    - `selection`, `calibration` and `history`: the chosen weights, their temperature, and each evaluation.
    - `checksums`: of the files that the run wrote, by which it knows them from yours.
    - `method_details`: what the method found. For `auto` and a repair, `auto` lists every trial with its score.

    An audit has `label_map`, the pairing of the model's classes with the data's. A sweep has:

    - `rules` and `reported_split`: the selection rules, and the split that `mean` and `std` are from.
    - `trials`: each searched run's `method`, `trial`, `seed`, `parameters`, `state`, `validation` by rule, `error`,
      `seconds` and `batched`. Heads that train together share their wall-clock seconds equally.
    - `methods`: each one's `n_trials`, `states`, `search_seconds`, `report_by` and `winners` by rule. A winner has
      `parameters`, `validation`, `command`, `mean`, `std` and `runs` by seed, and is null if every trial failed.
    """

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
