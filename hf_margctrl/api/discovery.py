"""The engine's audit of one split. Several labels a row are checked together, and searched one by one."""

from collections import Counter
from dataclasses import replace

import numpy as np

from hf_margctrl.api.scoring import Audited
from hf_margctrl.data.progress import progress
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.metrics.thresholds import is_flagged
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Discovery, Shortcut
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.findings import discover
from hf_margctrl.shortcuts.harm import worst_harm
from hf_margctrl.shortcuts.measure import Scope
from hf_margctrl.shortcuts.predictor import Predicted, Predictor
from hf_margctrl.shortcuts.sample import Sample


def discover_in(audited: Audited, scope: Scope, edits: bool = True) -> Discovery:
    predictor = audited.predictor()
    predictor = replace(predictor, classify=None) if predictor and not edits else predictor
    if not (audited.rows and audited.rows.is_multi_label):
        return discover(audited.sample, predictor, scope, audited.split)
    parts = audited.rows.by_label()
    searches = [discover(audited.sample, predictor, replace(scope, searches=False), audited.split)] if predictor else []
    for name, (cells, scored) in progress("Searching", "label", parts.items()):
        sample, of_label = _of_label(audited, name, cells, scored, edits)
        named = [cue for cue in scope.named if _harms(cue, sample, of_label, len(parts))]
        found = discover(
            sample, of_label, replace(scope, named=named, checks=False, n_audits=len(parts)), audited.split
        )
        found.update({key: [listed.changed(of_label=name) for listed in found[key]] for key in ("found", "weak_spots")})
        searches.append(found)
    seconds, told = Counter[str](), {listed.spec for search in searches for listed in search.found if listed.of_label}
    for search in searches:
        seconds.update(search.seconds)

    def merged(key: str) -> list[Shortcut]:
        listed = [found for search in searches for found in search[key] if found.of_label or found.spec not in told]
        return sorted(listed, key=lambda found: -found.strength)

    counts = {key: sum(search[key] for search in searches) for key in ("tried", "tested")}
    lists = {key: merged(key) for key in ("found", "weak_spots")} | {"checks": searches[0].checks}
    return Discovery.of(
        {**searches[-1], **counts, **lists, "seconds": {key: round(total, 2) for key, total in seconds.items()}}
    )


def _harms(cue: Cue, sample: Sample, predictor: Predictor, n_labels: int) -> bool:
    harm = worst_harm(list(cue.alternatives(sample)), sample, predictor.predictions)
    return bool(harm and harm.is_clear(n_labels))


def _of_label(
    audited: Audited, name: str, cells: np.ndarray, scored: SplitPredictions, edits: bool
) -> tuple[Sample, Predictor]:
    assert audited.cell_rows is not None
    rows, edited, match = audited.cell_rows[cells], audited.edited, audited.match

    def classify(chosen: np.ndarray, inputs: list[Inputs]) -> Predicted:
        assert edited and match
        log_odds = edited(rows[chosen], inputs).logits[:, match.model_columns()[match.data_names.index(name)]]
        return Predicted.of(per_class(log_odds), is_flagged(log_odds, scored.thresholds.get(name, 0.5)).astype(int))

    sample = replace(audited.sample.select(rows), labels=scored.labels, label_names=scored.label_names)
    return sample, Predictor(scored.predictions, scored.label_names, classify if edited and edits else None)
