"""`audit`, `repair`, `train` and `export`: objects in, results out.

Bad input is found before the slow libraries are imported.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_margctrl.api.results import AuditResult, RepairResult, Result, TrainResult, load_result
from hf_margctrl.methods.users import spec_of
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.folder import NewFolderIn
from hf_margctrl.shortcuts.specs import ShortcutLike

if TYPE_CHECKING:
    import datasets
    import pandas as pd

__all__ = ["AuditResult", "RepairResult", "Result", "TrainResult", "audit", "export", "load_result", "repair", "train"]

Data: TypeAlias = "pd.DataFrame | datasets.Dataset | datasets.DatasetDict | str | os.PathLike[str]"
Shortcuts: TypeAlias = ShortcutLike | Sequence[ShortcutLike] | None
Folder: TypeAlias = str | os.PathLike[str] | NewFolderIn | None


def audit(
    model: Any = None,
    dataset: "Data | None" = None,
    *,
    processing_class: Any = None,
    predictions: "Data | Result | None" = None,
    shortcuts: Shortcuts = None,
    output_dir: str | os.PathLike[str] | None = None,
    **flags: Any,
) -> AuditResult:
    """Find the shortcuts that a classifier leans on, and score it group by group.

    model: a Hub id, a folder, a transformers model (with its `processing_class`), a pipeline, an earlier result, a
        scikit-learn estimator, or a function from rows to probabilities. Without one, the data alone is audited.
    dataset: rows that the model has not trained on. They need no labels, and a model of text needs no rows.
    predictions: in place of both, a table of labels and predictions, or an earlier run.
    shortcuts: cues to test in any case, such as "words:muslim,islam".
    flags: those of `hf-margctrl audit`, by name, such as `group_columns=["site"]`.
    """
    from hf_margctrl.api.auditing import run_audit

    with claimed(folder := _folder(output_dir)):
        return run_audit(model, processing_class, dataset, predictions, folder, _joined(shortcuts, flags))


def repair(
    model: Any,
    dataset: "Data | None" = None,
    *,
    processing_class: Any = None,
    shortcuts: Shortcuts = None,
    counter_examples: "Data | None" = None,
    output_dir: Folder = None,
    **flags: Any,
) -> RepairResult:
    """Train shortcuts out of a copy of a classifier, with its head and classes, and judge it against the original.

    model: a Hub id, a folder, a transformers model (with its `processing_class`), a pipeline or an earlier result.
    dataset: rows like those that it will see. For cues that can be edited, they need no labels.
    shortcuts: what an audit found, or specs such as "words:sent from my iphone". With None it looks for them,
        and an empty list removes nothing.
    counter_examples: a few labelled rows that the model gets wrong, or would, in the dataset's columns.
    flags: those of `hf-margctrl repair` and of `TrainingArguments`, by name, such as `freeze_backbone=True`.
    """
    from hf_margctrl.api.requests import run_request

    flags |= {"counter_examples": counter_examples}
    return run_request(RepairResult, model, processing_class, dataset, output_dir, _joined(shortcuts, flags))


def train(
    dataset: "Data | None" = None,
    *,
    loss: str | type | None = None,
    model: Any = None,
    processing_class: Any = None,
    shortcuts: Shortcuts = None,
    counter_examples: "Data | None" = None,
    output_dir: Folder = None,
    **flags: Any,
) -> TrainResult:
    """Train a classifier with a new head, and score its groups.

    loss: a method, such as "sd" or "auto", or your own subclass of `GroupTrainer`. The default is "erm", or with
        `shortcuts` "auto".
    model: the backbone, in any form that `repair` takes. A head that it has is replaced.
    flags: those of `hf-margctrl train` and of `TrainingArguments`, by name, such as `freeze_backbone=True`.
    """
    from hf_margctrl.api.requests import run_request

    return run_request(
        TrainResult,
        model,
        processing_class,
        dataset,
        output_dir,
        _joined(shortcuts, flags | {"loss": spec_of(loss), "counter_examples": counter_examples}),
    )


def export(
    dataset: "Data", *, shortcuts: Shortcuts = None, counter_examples: "Data | None" = None, **flags: Any
) -> "pd.DataFrame":
    """The rows with the shortcuts edited out and a `weight` for each, to train any model anywhere.

    flags: those of `hf-margctrl export`, by name.
    """
    from hf_margctrl.api.exporting import exported

    frame = exported(dataset, counter_examples, _joined(shortcuts, flags)).to_pandas()
    index = getattr(dataset, "index", ()) if hasattr(dataset, "iloc") else ()
    return frame.set_axis(index) if len(frame) == len(index) else frame


def _folder(output_dir: str | os.PathLike[str] | None) -> Path | None:
    return None if output_dir is None else Path(output_dir).expanduser()


def _joined(shortcuts: Shortcuts, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags with each list of shortcuts under one name, whether its keyword was singular or plural."""
    flags = flags | {"shortcuts": shortcuts}
    for name in ("shortcut", "not_shortcut"):
        given = [items for items in (flags.pop(name, None), flags.pop(f"{name}s", None)) if items is not None]
        flags[name] = (
            [item for items in given for item in (items if isinstance(items, list | tuple) else [items])]
            if given
            else None
        )
    return flags
