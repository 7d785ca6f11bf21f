"""What the functions return. Each is a view of a run's folder, which is a temporary one until it is saved."""

import html
import os
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hf_margctrl.api.objects import classifier_of
from hf_margctrl.errors import InputError
from hf_margctrl.files import scratch_folder, write_json
from hf_margctrl.models.classifiers.prompts import Prompt
from hf_margctrl.report.marks import LABELS_FILE, MARKS_FILE
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.folder import RunFolder
from hf_margctrl.results.records import Check, Results, Shortcut, SplitScores, Verdict
from hf_margctrl.results.replacing import replacing_run
from hf_margctrl.results.stored import (
    CARD_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    read_predictions,
    read_results,
)
from hf_margctrl.results.written import users_files
from hf_margctrl.settings.thresholds import ThresholdSettings

if TYPE_CHECKING:
    import pandas as pd

    from hf_margctrl.models.classifiers.base import Classifier

Place = TypeVar("Place")


class Result:
    """A stored run. In a notebook it shows its report."""

    def __init__(self, folder: Path, *, is_scratch: bool = False, classifier: "Classifier | None" = None) -> None:
        self.folder, self._classifier = folder, classifier
        if is_scratch:
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    @cached_property
    def record(self) -> Results:
        """All of `results.json`."""
        record = read_results(self.folder)
        record.point_specs_at(self.folder)
        return record

    @property
    def splits(self) -> dict[str, SplitScores]:
        return self.record.splits if "splits" in self.record else {}

    @property
    def shortcuts(self) -> list[Shortcut]:
        """What the model seems to lean on, the strongest first."""
        return self.record.shortcuts.found if self.record.shortcuts else []

    @property
    def weak_spots(self) -> list[Shortcut]:
        """Rows that are often wrong, for a likelier `reason` than a shortcut."""
        return self.record.shortcuts.weak_spots if self.record.shortcuts else []

    @property
    def checks(self) -> Sequence[Check]:
        """Each standard check and each named cue, whatever it showed."""
        return self.record.shortcuts.checks if self.record.shortcuts else []

    @property
    def verdict(self) -> Verdict | None:
        return self.record.verdict

    @property
    def model(self) -> Any:
        """The transformers model, in evaluation mode, or whatever else was audited."""
        return self.classifier.model

    @property
    def processing_class(self) -> Any:
        return getattr(self.classifier, "processor", None)

    @property
    def classifier(self) -> "Classifier":
        if self._classifier is None:
            settings = self.record.get("settings", {})
            if not (source := {"train": self.folder, "audit": settings.get("model")}.get(str(self.record.kind))):
                raise InputError(
                    f"The results in {self.folder} name no model that can be loaded. Use the model itself."
                )
            revision = self.record["model"].get("revision") if self.record.kind == "audit" else None
            prompt = Prompt.of(settings)
            self._classifier = classifier_of(source, None, settings.get("max_length"), False, revision, prompt)
        return self._classifier

    def predict(self, rows: Any, **flags: Any) -> "pd.DataFrame":
        """Each row's `prediction`, and `probability_CLASS` for each class. Several labels are joined by commas.

        `rows` is any data that `audit` takes, with no need of labels, or a list of texts, image paths or images.
        `flags` name its columns where they are not evident, as in `text_column="body"`, or set a `threshold`.
        """
        from hf_margctrl.api.predicting import predict
        from hf_margctrl.data.loading import load_inputs

        # os.path, because Path.exists would raise for a text that is too long for a name.
        if isinstance(rows, str) and " " in rows and not os.path.lexists(Path(rows).expanduser()):
            raise InputError(f"There is no file or folder {rows[:60]!r}. To predict one text, put it in a list.")
        trained_on = self.record.get("dataset", {})
        kind = trained_on.get("kind") or getattr(self.classifier, "kind", "")
        settings = ThresholdSettings(**{name: flags.pop(name, None) for name in ("positive_label", "threshold")})
        settings.check_thresholds()
        task = load_inputs(rows, kind, preferred=trained_on.get("input_names"), **flags)
        index = rows.index if hasattr(rows, "iloc") and "split" not in flags else None
        return predict(self.classifier, task, settings, index)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the folder that the command would have written. `overwrite` replaces a run that is there."""
        target = RunFolder(Path(folder).expanduser(), {})
        if target.path.resolve() != self.folder.resolve():
            with claimed(target.path):
                target.refuse_if_taken(overwrite)
                with replacing_run(target.path, users=users_files(self.folder, [CARD_FILE])) as draft:
                    self._copy_into(draft, target.path)
                target.finish(keep_checkpoints=True)  # or a stopped run's command would go on, and replace this one
            self.record.point_specs_at(target.path)
            self.folder = target.path
        return target.path

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, revision: str | None = None, token: str | None = None
    ) -> str:
        """Upload the model, its card and its scores, but no row of the data. Returns the repository's address."""
        from hf_margctrl.report.hub.runs import push_run
        from hf_margctrl.report.hub.upload import Destination

        with claimed(self.folder):
            commit = push_run(self.folder, Destination(repo_id, private, revision, token))
        vars(self).pop("record", None)
        return str(commit.repo_url)

    def _copy_into(self, draft: Path, target: Path) -> None:
        for name in self._files():
            shutil.copyfile(self.folder / name, draft / name)
        record = read_results(self.folder)
        # Tables that were filled in at the target are never replaced.
        for name in (MARKS_FILE, LABELS_FILE):
            if (self.folder / name).is_file() and not (target / name).exists():
                shutil.copyfile(self.folder / name, draft / name)
        record.point_specs_at(target)
        write_json(draft / RESULTS_FILE, record)

    def _files(self) -> Sequence[str]:
        saved_groups = self.record.shortcuts and self.record.shortcuts.saved_groups
        others = [PREDICTIONS_FILE, REPORT_FILE, "README.md", *([saved_groups["file"]] if saved_groups else [])]
        names = dict.fromkeys([*self.record.files, *(name for name in others if (self.folder / name).exists())])
        return [Path(name).name for name in names if name != RESULTS_FILE]

    def _repr_html_(self) -> str | None:
        from hf_margctrl.report.page import render_report

        if (self.folder / REPORT_FILE).exists():
            page = (self.folder / REPORT_FILE).read_text(encoding="utf-8")
        elif self.splits:
            page = render_report(
                self.record, read_predictions(self.folder) if (self.folder / PREDICTIONS_FILE).exists() else {}
            )
        else:
            return None
        # A frame keeps the page's styles out of the notebook's. Without a base, its links would load the notebook.
        page += '<base href="about:srcdoc">'
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'

    def __repr__(self) -> str:
        parts = [f"{name}: worst {scores.unit} {scores.worst_accuracy:.1%}" for name, scores in self.splits.items()]
        parts += [f"verdict: {self.verdict.outcome}"] if self.verdict else []
        parts += [f"shortcuts: {[found.name for found in self.shortcuts]}"] if self.record.shortcuts else []
        return f"<{type(self).__name__} {'; '.join(parts)}>"


class AuditResult(Result):
    def in_both_orders(self) -> Callable[[list[str], list[str], list[str]], Any]:
        """The judge that was audited, as one that asks in both orders and so cannot favour a position."""
        from hf_margctrl.models.classifiers.judges import Judge, in_both_orders

        classifier = self.classifier
        if not (ask := classifier.model if isinstance(classifier, Judge) else getattr(classifier, "judge", None)):
            raise InputError("Only a judge of two answers sees their order, and this audit was of another model.")
        return in_both_orders(ask)

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, revision: str | None = None, token: str | None = None
    ) -> str:
        """Add the scores to the `model-index` of that model's card. An audit has no model of its own to upload."""
        from hf_margctrl.report.hub.model_index import add_to_hub_card
        from hf_margctrl.report.hub.upload import Destination, open_repository

        if not self.splits:
            raise InputError("This audit has no scores to add to a card. Audit the model on labelled rows.")

        return str(
            add_to_hub_card(open_repository(Destination(repo_id, private, revision, token)), self.record).repo_url
        )


class TrainResult(Result):
    """It has a `verdict` where its method was auto."""


class RepairResult(TrainResult):
    @property
    def verdict(self) -> Verdict:
        """The repaired model against the one that was given."""
        return self.record["verdict"]


def load_result(folder: str | os.PathLike[str]) -> Result:
    """What a command or `save` stored, with this release or an earlier one."""
    record = read_results(path := Path(folder).expanduser())
    kinds = {"audit": AuditResult, "train": RepairResult if record.get("method") == "repair" else TrainResult}
    return kinds.get(str(record.kind), Result)(path)


def model_in(model: Any, processor: Any) -> tuple[Any, Any]:
    """The model behind an argument that may be an earlier result, and its processor."""
    if not isinstance(model, Result):
        return model, processor
    if model.record.kind == "train":
        return model.folder, processor
    return model.model, processor or model.processing_class


def lasting_events_folder(command: str) -> Path:
    """A scratch folder goes with its result, so what a tracker was asked to write goes where TensorBoard looks."""
    return Path("runs", f"{command}-{datetime.now():%Y-%m-%d-%H%M%S}")


@contextmanager
def scratch_unless(place: Place | None) -> Iterator[Place | Path]:
    """The place, or else a new folder in the cache, which goes again if the block fails."""
    if place is not None:
        yield place
        return
    folder = scratch_folder()
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
