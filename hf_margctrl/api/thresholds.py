"""From the flags, or from what a model was saved with, to a threshold for each positive label."""

from collections.abc import Callable, Mapping, Sequence

from hf_margctrl.data.columns import listing
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.thresholds import evident_positive, threshold_for
from hf_margctrl.models.classifiers.labels import NO_CLASS, find_class
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.settings.thresholds import ThresholdSettings


def positive_label_of(
    settings: ThresholdSettings,
    names: Sequence[str],
    *,
    is_multi_label: bool,
    is_needed: bool = False,
    saved: str | None = None,
) -> str | None:
    """The class that `--positive_label` means. Without it, `saved` is that of the model or the stored run."""
    if (wanted := settings.positive_label) is None:
        if is_multi_label:
            return None
        if (is_needed or settings.sets_threshold) and saved is None and evident_positive(names) is None:
            raise InputError(f"Say which class is flagged, with --positive_label: {listing(names)}.")
        return saved
    if is_multi_label:
        raise InputError("Each of several labels is its own positive one. Leave out --positive_label.")
    if (number := find_class(wanted, names, by_id=False)) == NO_CLASS:
        raise unknown("class in --positive_label", wanted, names)
    return names[number]


def thresholds_for(
    settings: ThresholdSettings,
    rows: SplitPredictions,
    validation: Callable[[], SplitPredictions],
    saved: Mapping[str, float],
) -> dict[str, float]:
    names = rows.label_names[1::2] if rows.is_multi_label else rows.label_names[rows.positive or 0 :][:1]
    if not settings.sets_threshold:
        return {name: saved[name] for name in names if name in saved}
    if rows.scores() is None or (rows.logits is None and len(rows.label_names) > 2 and not rows.is_multi_label):
        raise InputError(
            "A threshold needs each class's probability, and these predictions have none. Give a column "
            "probability_CLASS for each, as `hf-margctrl predict` writes them, or audit the model itself."
        )
    if settings.threshold is not None:
        return dict.fromkeys(names, settings.threshold)
    chosen_on, thresholds = validation(), {}
    parts = (
        {name: of_label for name, (_, of_label) in chosen_on.by_label().items()}
        if rows.is_multi_label
        else {names[0]: chosen_on}
    )
    for name in names:
        part = parts.get(name)
        if part is None or (scores := part.scores()) is None or (part.labels == part.positive).all():
            raise InputError(
                f"--target_fpr needs validation rows that are not {name!r}. Add some, or give --threshold."
            )
        thresholds[name] = threshold_for(scores[part.labels != part.positive], float(settings.target_fpr or 0))
    return thresholds
