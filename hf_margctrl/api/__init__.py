"""`audit`, `repair` and `train`: objects in, results out. Bad input is found before the slow libraries are imported."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_margctrl.api.results import AuditResult, RepairResult, Result, TrainResult, load_result
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.folder import NewFolderIn
from hf_margctrl.results.found import ShortcutLike

if TYPE_CHECKING:
    import datasets
    import pandas as pd

__all__ = ["AuditResult", "RepairResult", "Result", "TrainResult", "audit", "load_result", "repair", "train"]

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
    """Score a classifier group by group, and find the shortcuts that it leans on.

    model: a Hub id, a folder, a transformers model (with its `processing_class`), a pipeline, an earlier result, a
        scikit-learn estimator, or a function from rows to probabilities.
    dataset: labelled rows, at best ones that the model has not trained on.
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
    output_dir: Folder = None,
    **flags: Any,
) -> RepairResult:
    """Train shortcuts out of a copy of a classifier, with its head and classes, and judge it against the original.

    model: a Hub id, a folder, a transformers model (with its `processing_class`), a pipeline or an earlier result.
    shortcuts: what an audit found, or specs such as "words:sent from my iphone". Without any it looks for them.
    flags: those of `hf-margctrl repair` and of `TrainingArguments`, by name, such as `freeze_backbone=True`.
    """
    from hf_margctrl.api.requests import run_request

    return run_request(RepairResult, model, processing_class, dataset, output_dir, _joined(shortcuts, flags))


def train(
    dataset: "Data | None" = None,
    *,
    loss: str | None = None,
    model: Any = None,
    processing_class: Any = None,
    shortcuts: Shortcuts = None,
    output_dir: Folder = None,
    **flags: Any,
) -> TrainResult:
    """Train a classifier with a new head, and score its groups.

    loss: a method, such as "sd" or "auto". The default is "erm", or with `shortcuts` "auto".
    model: the backbone, in any form that `repair` takes. A head that it has is replaced.
    flags: those of `hf-margctrl train` and of `TrainingArguments`, by name, such as `freeze_backbone=True`.
    """
    from hf_margctrl.api.requests import run_request

    return run_request(
        TrainResult, model, processing_class, dataset, output_dir, _joined(shortcuts, flags | {"loss": loss})
    )


def _folder(output_dir: str | os.PathLike[str] | None) -> Path | None:
    return None if output_dir is None else Path(output_dir).expanduser()


def _joined(shortcuts: Shortcuts, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags with each list of shortcuts under one name, whether its keyword was singular or plural."""
    flags = flags | {"shortcuts": shortcuts}
    for name in ("shortcut", "not_shortcut"):
        given = (flags.pop(name, None), flags.pop(f"{name}s", None))
        flags[name] = [one for own in given if own for one in (own if isinstance(own, list | tuple) else [own])]
    return flags
