"""The search for shortcuts where a row has several labels: one search for each, and one list of what they find."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.shortcuts import Audited, discover
from hf_margctrl.metrics.thresholds import is_flagged
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Discovery, Shortcut

MOST_OF_A_LABEL = 3  # each finding is judged and edited, which takes a model's passes


def discover_in(audited: Audited, **options: Any) -> Discovery:
    """As `discover`, for one class a row or several labels. The searches share the risk of a false finding."""
    if not audited.rows.is_multi_label:
        return discover(audited, **options)
    parts, searches = audited.rows.by_label(), {}
    for name, part in tqdm(parts.items(), "Searching", unit="label", leave=False, delay=2, disable=None):
        own = _of_label(audited, name, *part)
        searches[name] = discover(own, **options, n_searches=len(parts), most=MOST_OF_A_LABEL)
    last, seconds = searches[name], Counter[str]()
    for search in searches.values():
        seconds.update(search.seconds)

    def merged(key: str) -> Sequence[Shortcut]:
        listed = [Shortcut.of({**one, "of_label": label}) for label, search in searches.items() for one in search[key]]
        return sorted(listed, key=lambda one: (not one.gives_class_away, one.interval[1] - one.rest_accuracy))

    counts = {key: sum(search[key] for search in searches.values()) for key in ("tried", "tested")}
    lists = {key: merged(key) for key in ("found", "weak_spots")}
    return Discovery.of({**last, **counts, **lists, "seconds": {key: round(own, 2) for key, own in seconds.items()}})


def _of_label(audited: Audited, name: str, cells: np.ndarray, own: SplitPredictions) -> Audited:
    rows, column, edited_logits = (
        audited.rows_behind(cells),
        audited.rows.label_names.index(name) // 2,
        audited.classify,
    )

    def features_of(split: str) -> np.ndarray | None:
        return None if (features := audited.features_of(split)) is None else features[rows]

    def classify(chosen: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        assert edited_logits
        return is_flagged(edited_logits(rows[chosen], inputs)[:, column], own.thresholds.get(name, 0.5)).astype(int)

    data = audited.data.relabelled(audited.split, rows, own.labels, own.label_names)
    return replace(
        audited,
        rows=own,
        data=data,
        features_of=features_of,
        classify=classify if edited_logits else None,
        cell_rows=None,
    )
