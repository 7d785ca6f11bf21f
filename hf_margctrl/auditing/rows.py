"""What both kinds of audit produce, and the choice of split that they share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_margctrl.auditing.confirm import Classifier
from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.labels import LabelMatch
from hf_margctrl.data.columns import listing
from hf_margctrl.data.prepare.splits import split_name
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.report.page import ExampleOf
from hf_margctrl.results.stored import SplitPredictions


@dataclass(kw_only=True)
class AuditedRows:
    """`model` and `dataset` are the entries of `results.json`, less what `rows` already says."""

    split: str
    rows: SplitPredictions
    match: LabelMatch | None
    model: dict[str, Any]
    dataset: dict[str, Any]
    example_of: ExampleOf | None = None
    searched: SearchedData | None = None  # None where no search is wanted
    features_of: Callable[[str], np.ndarray | None] = lambda split: None
    classify: Classifier | None = None


def choose_split(available: Collection[str], wanted: str | None) -> str:
    if wanted is not None:
        if (name := split_name(wanted)) not in available:
            raise unknown("split", wanted, available)
        return name
    for name in ("test", "validation"):
        if name in available:
            return name
    if len(available) > 1:
        raise InputError(f"The data has no test or validation split. Choose with --split: {listing(list(available))}.")
    return next(iter(available))
