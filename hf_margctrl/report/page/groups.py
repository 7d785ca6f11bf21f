"""Each group's accuracy and interval, for one model or several side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from hf_margctrl.metrics.groups import group_key
from hf_margctrl.report.page.axes import Axis
from hf_margctrl.report.page.scored import Scored
from hf_margctrl.results.records import Group, Results

MOST_GROUPS_LISTED = 200


@dataclass(frozen=True)
class GroupChart:
    models: Sequence[Scored]
    rows: list[list[Group]]  # the worst first, each with every model's scores
    n_groups: int
    n_empty: int
    axis: Axis
    model_labelled: bool


def group_charts(results: Results, models: Sequence[Scored]) -> list[GroupChart]:
    """The chart that the verdict rests on, and then those of any other splits or groups."""
    if results.kind == "compare":
        return [_chart(models)]
    if not models:
        return []
    main = models[0]
    alone = [
        main,
        *(Scored(main.name, name, split_scores) for name, split_scores in results.splits.items() if name != main.split),
    ]
    verdict = results.verdict
    if not (verdict and verdict.erm and verdict.chosen):
        return [_chart([model]) for model in alone]
    trial = (results.get("auto") or {}).get("chosen", main.name)
    before, after = ("ERM", trial) if verdict.reference == "erm" else ("As given", "Repaired")
    erm, chosen = Scored(before, verdict.split, verdict.erm), Scored(after, verdict.split, verdict.chosen)
    paired = _chart(
        [erm] if verdict.outcome == "erm" or verdict.is_unchanged else [erm, chosen], verdict.groups == "model-labelled"
    )
    return [paired, *(_chart([model]) for model in alone if verdict.edited or not _is_same_table(model, chosen))]


def _is_same_table(first: Scored, other: Scored) -> bool:
    ours, theirs = ({group_key(group) for group in model.worst_first} for model in (first, other))
    return first.split == other.split and ours == theirs


def _chart(models: Sequence[Scored], model_labelled: bool = False) -> GroupChart:
    by_key = [{group_key(group): group for group in model.worst_first} for model in models]
    groups = sorted(
        ([keyed[key] for keyed in by_key] for key in by_key[0]), key=lambda same: min(group.accuracy for group in same)
    )
    listed = groups[:MOST_GROUPS_LISTED]
    drawn = [group.shown_interval[0] for same in listed for group in same] + [model.scores.accuracy for model in models]
    return GroupChart(
        models=models,
        rows=listed,
        n_groups=len(groups),
        n_empty=len(models[0].scores.groups) - len(groups),
        axis=Axis.of_accuracies(100 * min(drawn)),
        model_labelled=model_labelled,
    )
