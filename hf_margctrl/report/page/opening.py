"""What the page says first: the verdict in plain words, and the few figures behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from scipy.special import bdtr

from hf_margctrl.metrics.groups import group_name
from hf_margctrl.report.page.scored import Scored
from hf_margctrl.report.page.wording import counted, share, signed, signed_span, span

Tone = Literal["good", "bad", "neutral"]
# By outcome: the tone, the headline against ERM, and how one run of a comparison stands to another.
OUTCOMES: dict[str, tuple[Tone, str, str]] = {
    "better": ("good", "The worst {unit} got better", "is better than"),
    "worse": ("bad", "The worst {unit} got worse", "is worse than"),
    "indistinguishable": ("neutral", "The worst {unit} cannot be told apart from ERM's", "cannot be told apart from"),
    "erm": ("neutral", "Plain training (ERM) was best", ""),
}
CHANCE_OF_A_FALSE_ALARM = 0.05


@dataclass(frozen=True)
class Figure:
    title: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Opening:
    tone: Tone
    headline: str
    paragraphs: list[str]
    figures: list[Figure]


def opening_of(results: Mapping[str, Any], models: Sequence[Scored]) -> Opening:
    if results["kind"] == "compare":
        return _of_comparison(models, [run["difference"] for run in results["runs"][1:]])
    if verdict := results.get("verdict"):
        return _of_verdict(verdict)
    return _of_one_model(models[0], results.get("shortcuts"))


def warnings_of(results: Mapping[str, Any], models: Sequence[Scored]) -> list[str]:
    if results["kind"] == "compare":
        warnings = results["warnings"]
        for run, model in zip(results["runs"], models, strict=True):  # a warning about a run starts with its path
            warnings = [
                model.name + text.removeprefix(run["name"]) if text.startswith(f"{run['name']} ") else text
                for text in warnings
            ]
        return warnings
    (model,) = models
    warnings = [*model.scores["warnings"], *results["dataset"].get("warnings", [])]
    if (results.get("selection") or {}).get("split") == model.split:
        warnings.insert(0, "The model was selected on these rows, which flatters it.")
    if (results.get("shortcuts") or {}).get("failed"):
        warnings.append("The search for shortcuts failed, so none is listed.")
    return warnings


def _of_verdict(verdict: Mapping[str, Any]) -> Opening:
    erm, chosen = (Scored(key, verdict["split"], verdict[key]) for key in ("erm", "chosen"))
    tone, headline, _ = OUTCOMES[verdict["outcome"]]
    figures = _paired_figures(erm, chosen, verdict["difference"])
    if verdict["outcome"] == "erm":
        figures = _own_figures(chosen)
    return Opening(tone, headline.format(unit=chosen.unit), [verdict["text"]], figures)


def _of_comparison(models: Sequence[Scored], differences: Sequence[Mapping[str, Any]]) -> Opening:
    reference, *others = models
    pairs = list(zip(others, differences, strict=True))
    outcomes = [_outcome(difference) for difference in differences]
    where = f"{reference.name} on the worst {reference.unit}"
    if len(others) == 1:
        tone, _, relation = OUTCOMES[outcomes[0]]
        headline, sentences = f"{others[0].name} {relation} {where}", _against(reference, *pairs[0])
        return Opening(tone, headline, [sentences], _paired_figures(reference, *pairs[0]))
    paragraphs = [
        f"{model.name} {OUTCOMES[_outcome(difference)][2]} {reference.name}. {_against(reference, model, difference)}"
        for model, difference in pairs
    ]
    better = outcomes.count("better")
    headline = f"{better or 'None'} of {len(others)} runs {'are' if better > 1 else 'is'} clearly better than {where}"
    figures = [
        Figure(
            model.name, share(model.worst_accuracy), f"worst {model.unit}; {share(model.scores['accuracy'])} overall"
        )
        for model in models
    ]
    return Opening("good" if better else "neutral", headline, paragraphs, figures)


def _outcome(difference: Mapping[str, Any]) -> str:
    low, high = difference["interval"]
    return "better" if low > 0 else "worse" if high < 0 else "indistinguishable"


def _against(reference: Scored, model: Scored, difference: Mapping[str, Any]) -> str:
    change = round(100 * (model.scores["accuracy"] - reference.scores["accuracy"]), 1)
    price = "Average accuracy is the same."
    if change:
        price = f"It {'gains' if change > 0 else 'gives up'} {abs(change):.1f} points of average accuracy."
    return (
        f"Its worst {model.unit} scores {share(model.worst_accuracy)} against {share(reference.worst_accuracy)}, "
        f"a difference of {signed(difference['value'])} points (95% interval {signed_span(difference['interval'])}). "
        f"{price}"
    )


def _paired_figures(reference: Scored, model: Scored, difference: Mapping[str, Any]) -> list[Figure]:
    before, after = reference.scores["accuracy"], model.scores["accuracy"]
    return [
        Figure(f"Worst {model.unit}", share(model.worst_accuracy), f"from {share(reference.worst_accuracy)}"),
        Figure("Change, in points", signed(difference["value"]), f"95% interval {signed_span(difference['interval'])}"),
        Figure("Average", share(after), f"from {share(before)} ({signed(after - before)} points)"),
    ]


def _of_one_model(model: Scored, shortcuts: Mapping[str, Any] | None) -> Opening:
    average, unit = share(model.scores["accuracy"]), model.unit
    behind, found = _clearly_behind(model), shortcuts["found"] if shortcuts else []
    n_classes = len({group["label"] for group in model.worst_first})
    is_guessing = n_classes > 1 and model.scores["label_balanced_accuracy"] <= 1 / n_classes
    paragraphs = [_about_groups(model, behind)]
    if shortcuts and shortcuts["tried"]:
        paragraphs.append(_about_shortcuts(shortcuts))
    elif not model.scores["worst_group"]:
        paragraphs.append("The rows have no groups, so these scores cannot show whether the model leans on a shortcut.")
    if found and (unit == "class" or not behind):
        headline = f"The model may lean on a shortcut: {found[0]['cue']}"
        paragraphs.reverse()
    elif behind:
        headline = f"Right {average} of the time, but only {share(model.worst_accuracy)} in the worst {unit}"
    elif is_guessing:
        headline = f"Right {average} of the time, and no better than guessing"
    else:
        headline = f"Right {average} of the time"
        if len(model.worst_first) > 1:
            headline += f", and no {unit} is clearly behind"
    return Opening("bad" if behind or found or is_guessing else "neutral", headline, paragraphs, _own_figures(model))


def _clearly_behind(model: Scored) -> list[Mapping[str, Any]]:
    """The groups that are further below the average than the unluckiest of so many would be by chance."""
    bar = CHANCE_OF_A_FALSE_ALARM / max(len(model.worst_first), 1)
    average = model.scores["accuracy"]
    return [
        group for group in model.worst_first if bdtr(round(group["accuracy"] * group["n"]), group["n"], average) < bar
    ]


def _about_groups(model: Scored, behind: Sequence[Mapping[str, Any]]) -> str:
    if not model.worst_first:
        return "No row is in any group."
    worst, n_groups = model.worst_first[0], len(model.worst_first)
    if n_groups == 1:
        return f"Only one {model.unit} has rows: “{group_name(worst)}”."
    gap = 100 * (model.scores["accuracy"] - worst["accuracy"])
    standing = f"{abs(gap):.1f} points {'below' if gap >= 0 else 'above'} the average"
    sentence = f"The worst {model.unit} is “{group_name(worst)}” ({counted(worst['n'], 'row')}), {standing}."
    if not behind:
        return f"{sentence} Chance could explain that."
    verb = "fall" if len(behind) > 1 else "falls"
    return f"{sentence} {len(behind):,} of the {counted(n_groups, model.unit)} {verb} behind by more than chance."


def _about_shortcuts(shortcuts: Mapping[str, Any]) -> str:
    if not shortcuts["found"]:
        return f"No shortcut stood out among {counted(shortcuts['tried'], 'candidate')}."
    top = shortcuts["found"][0]
    return (
        f"In the class “{top['label']}”, the model is right on {share(top['accuracy'])} of the rows with the top "
        f"suspected cue ({top['cue']}), and on {share(top['rest_accuracy'])} of the others."
    )


def _own_figures(model: Scored) -> list[Figure]:
    figures = [
        Figure("Average", share(model.scores["accuracy"]), f"of {counted(model.scores['n'], 'row')}"),
        Figure("Label-balanced", share(model.scores["label_balanced_accuracy"]), "each class counts alike"),
    ]
    for worst in model.worst_first[:1]:
        note = f"95% interval {span(worst['interval'])}"
        figures.insert(0, Figure(f"Worst {model.unit}", share(worst["accuracy"]), note))
    return figures
