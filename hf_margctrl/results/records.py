"""The parts of `results.json`. Accuracies are shares from 0 to 1, and intervals are at 95%."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.results.rates import Rates
from hf_margctrl.results.record import Record
from hf_margctrl.results.rule import Rule

if TYPE_CHECKING:
    import pandas as pd

OutcomeName = Literal["better", "worse", "indistinguishable", "erm"]
WAITS_FOR_A_NAME = "the saved model leans on it, and it waits for you to name it"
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
            figures = {"n": group.n, "accuracy": group.accuracy, "low": low, "high": high}
            figures |= {key: group[key] for key in ("loss", "margin") if key in group}
            attributes = {f"group:{key}" if key in figures else key: value for key, value in group.attributes.items()}
            rows.append({"label": group.label} | attributes | figures)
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
        return {name: SplitScores.of(scores) for name, scores in self.get("labels", {}).items()}

    @property
    def unit(self) -> str:
        return "group" if self.worst_group else "class"

    @property
    def worst_accuracy(self) -> float:
        return self.worst_group.accuracy if self.worst_group else self.worst_class_accuracy


class Flips(Record):
    """How many of `n` edited rows changed their prediction.

    Rows that the model is unsure of are edited more often, so `estimate` and its `interval` give the share of all.
    """

    edit: str
    n: int
    flipped: int
    interval: list[float] | None
    estimate: float | None = None

    @property
    def rate(self) -> float:
        return self.flipped / max(self.n, 1) if self.estimate is None else self.estimate


class EditTrial(Flips):
    """An edit of the cue, beside a `control` that changes as much but leaves the cue alone.

    The control is made on the first of the same rows, for as long as it can change the answer.
    """

    control: Flips


class Confirmation(EditTrial):
    """The edit that flips most. `reverse` is the cue's other edit, such as removing what this inserts."""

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
    cures: Sequence[str] = ()  # of one that was trained out: removed, randomised or adjusted for

    @property
    def name(self) -> str:
        return str(self["cue"])

    def call(self, naming: Naming | None) -> None:
        """A cluster goes by these words from now on. A colour keeps its exact rule as well."""
        if naming:
            name = f"{self.name} ({naming.name})" if self.kind == "cue" else naming.name
            self.update(cue=name, name=name, spec=naming.spec, naming=naming)

    @property
    def cue(self) -> Any:
        """A `Cue`."""
        if self.rule:
            return Rule.from_json(self.rule)
        if self.word:
            return Rule.types["words"].of(self.word)
        raise InputError(f"These results name the cue {self.name!r}, but do not hold its rule. Repeat the audit.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, spec={self.spec!r})"


class EditedRow(Record):
    """A row whose prediction an edit flips. Each list has the figure before the edit, and after."""

    row_id: str
    predictions: list[str]
    confidence: list[float]


class Liking(Record):
    """Of the `n` pairs whose answers differ in a `quality`, the share that is won by the one with more of it."""

    quality: str
    n: int
    model: float | None
    labels: float


class Shortcut(NamedCue):
    """A cue that moves predictions, `towards` a class if it has a direction. What could not be measured is None.

    - Reliance: `flip_rate` is the share of edited rows whose prediction changes, and `confirmation` has the counts.
    - Harm: `n` rows of the class `label` have it, or the value in `counter_examples`. `accuracy` and its `interval` are
      of those rows, `rest_accuracy` is of the class's others, and `examples` are the ids of some.
    - `availability`: the class-balanced accuracy of the cue alone, where guessing gets `chance`.

    `p_value` is corrected for the cues tried. A table's column has a `question`. A weak spot's `reason` is one of
    these:

    - Hard in other classes too: rows of the favoured class also suffer from the cue.
    - Rare outside this class: a column's value marks a hard part of one class.
    - A real reason, to a pretrained model: the word reads as the class that it moves rows to.
    - Editing it changes next to nothing: its rows are often wrong, but for some other cause.
    - No clear effect: the cue was named, and the model does not lean on it.
    """

    label: str | None
    n: int
    accuracy: float | None
    interval: list[float] | None
    rest_accuracy: float | None
    p_value: float
    towards: str | None = None
    examples: Sequence[str] = ()
    counter_examples: str | None = None
    confirmation: Confirmation | None = None
    flip_rate: float | None = None
    edits: Sequence[EditedRow] = ()
    availability: float | None = None
    chance: float | None = None
    liking: Liking | None = None
    gives_class_away: bool = False  # most of one class has it, and few other rows do
    question: str | None = None
    reason: str | None = None  # why it is only a weak spot
    why_left: str | None = None  # why a suspect was not trained out

    # These hold rows of the data, so they are not stored.
    shown = cast(Sequence[Any], ())  # the inputs of the `edits`, before and after
    worth_labelling = cast(Sequence[dict[str, str]], ())

    def show(self, edits: Sequence[tuple[EditedRow, Any, Any]]) -> None:
        self.edits, self.shown = [edit[0] for edit in edits], [edit[1:] for edit in edits]

    def changed(self, **keys: Any) -> "Shortcut":
        (copied := copy.copy(self)).update(keys)
        return copied

    @property
    def strength(self) -> float:
        """The least that its flip rate or its harm may be."""
        if self.confirmation:
            return self.confirmation["interval"][0]
        return self.rest_accuracy - self.interval[1] if self.interval and self.rest_accuracy else self.availability or 0


class Check(Record):
    """A standard check or a named cue, whatever it showed.

    It has `passed` unless the model leans on the cue or, with no model, the cue tells the label. That is None where
    the check cannot apply, and `note` says why. `flip_rate` is None where there is no edit.
    """

    name: str
    spec: str | None
    kind: str
    flip_rate: float | None
    passed: bool | None
    trial: EditTrial | None = None
    availability: float | None = None
    liking: Liking | None = None
    note: str | None = None
    is_named: bool = False
    is_question: bool = False  # a table's column, which the model is meant to read


class RowPairs(Record):
    """How many rows repeat another, and the ids of a few such pairs."""

    n: int
    examples: list[list[str]]


class Repeats(Record):
    """Among the `n` rows of all splits. `near` repeats share 80% of their pieces with a row of another split."""

    n: int
    exact: RowPairs
    across_splits: RowPairs
    near: RowPairs
    conflicting: RowPairs


class Discovery(Record):
    """An audit's findings, the strongest first. It holds words, phrases and column values, but no whole text or image.

    It `tried` so many cues on `found_on` rows, and `tested` the best. After training it covers the held-out rows.
    """

    split: str
    tried: int
    tested: int
    found_on: int
    measured_on: int
    found: list[Shortcut]
    weak_spots: list[Shortcut]
    checks: Sequence[Check] = ()
    repeats: Repeats | None = None  # in an audit with no model
    rows_to_label: str | None = None  # a table in the run's folder, for `--counter_examples`
    ignored_columns: Sequence[str] = ()
    seconds: dict[str, float] | None = None
    saved_groups: dict[str, Any] | None = None
    failed: str | None = None
    lacks: str | None = None  # what was left undone for want of a pretrained model


class Difference(Record):
    """An accuracy less a reference's, which unless otherwise said is the worst group's."""

    value: float
    interval: list[float]
    metric: str | None = None
    before: float | None = None
    after: float | None = None

    @property
    def outcome(self) -> OutcomeName:
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "indistinguishable"


class RelianceChange(NamedCue):
    """The flips under a cue's edit, of the reference and of the chosen model."""

    before: Flips
    after: Flips
    has_fallen: bool


class Verdict(Record):
    """The `chosen` model against a reference, whose scores are under `erm`: plain training, or the given model.

    Those scores and `difference` are of `n` real rows, and None if they have no labels. `changed` is the share of
    their predictions that differ. `reliance` and `on_edited_rows` are of edited rows. The outcome `rests_on` the
    groups, the edits or the counter-examples. `trained_out` and `suspects` are the cues that were removed, and those
    that were left in. With several labels a row, `labels` lists each one's outcome.
    """

    outcome: OutcomeName
    text: str
    split: str
    groups: Literal["given", "model-labelled", "classes"]
    difference: Difference | None
    accuracy_change: float | None
    chosen: SplitScores | None
    erm: SplitScores | None
    reference: Literal["erm", "given"] = "erm"
    rests_on: str | None = None
    n: int = 0
    changed: float = 0.0
    reliance: Sequence[RelianceChange] = ()
    on_edited_rows: Difference | None = None  # in class-balanced accuracy, with the cues randomised
    on_counter_examples: Difference | None = None  # cross-validated
    has_too_few: bool = False  # rows against the cue to measure them, so `difference` is by class
    n_small_groups: int = 0  # which `difference` leaves out
    is_unchanged: bool = False  # the reference is what was saved
    is_withheld: bool = False  # only in stored results: it would be "better", had not part of a class lost more
    edited: bool = False  # only in stored results: `chosen` and `erm` are of rows with the cues randomised
    rows_to_label: str | None = None  # a table in the run's folder, for `--counter_examples`
    examples: Sequence[dict[str, Any]] = ()
    trained_out: Sequence[NamedCue] = ()
    suspects: Sequence[Shortcut] = ()
    rows_to_mark: str | None = None  # a table in the run's folder, whose marks would settle an inferred cue
    of_label: str | None = None  # which of several labels these figures are of

    def add_suspects(self, found: Iterable[Shortcut]) -> None:
        """Each once, and none that was trained out. The text then says that there are some, but names no word."""
        by_subject: dict[tuple[str, str | None], Shortcut] = {}
        for suspect in (*self.suspects, *found):
            by_subject.setdefault(
                (suspect.cue.subject, suspect.of_label), suspect.changed(why_left=suspect.why_left or WAITS_FOR_A_NAME)
            )
        gone = {(cue.cue.subject, cue.of_label) for cue in self.trained_out}
        self.suspects = [suspect for subject, suspect in by_subject.items() if subject not in gone]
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
      Its scores include `shortcut_margin` and `leftover_margin`, the mean margins of each class's largest training
      group and of its others, and under `--tune_threshold` each accuracy again as `tuned_accuracy` and so on.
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

    @property
    def has_model(self) -> bool:
        """An audit of data alone has none."""
        return self.kind != "audit" or bool(self["model"]["name"])

    @property
    def is_of_a_judge(self) -> bool:
        """Which was asked about two answers at once, and cannot be trained."""
        return bool(self.get("model", {}).get("is_judge"))

    def point_specs_at(self, folder: object) -> None:
        """Give the cues that no spec can spell out one that names the folder where these results are."""
        for rank, item in reversed(self.named_cues().items()):
            if item.rule and (item.spec is None or item.spec.startswith("found:")):
                item.spec = f"found:{folder}#{rank}"
