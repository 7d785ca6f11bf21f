"""What the page says first: the verdict in plain words, and the few figures behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import bdtr

from hf_margctrl.report.page.scored import Scored
from hf_margctrl.report.terminal import span
from hf_margctrl.report.wording import counted, cue_lists, headline_of, share, signed, signed_span
from hf_margctrl.results.records import Difference, Discovery, Group, Results, Verdict

Tone = Literal["good", "bad", "neutral"]
TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "indistinguishable": "neutral", "erm": "neutral"}
RELATIONS = {"better": "is better than", "worse": "is worse than", "indistinguishable": "cannot be told apart from"}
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


def opening_of(results: Results, models: Sequence[Scored]) -> Opening:
    if results.kind == "compare":
        return _of_comparison(models, [run.difference for run in results.runs if run.difference])
    if verdict := results.verdict:
        return _of_verdict(verdict)
    return _of_one_model(models[0], results.shortcuts)


def warnings_of(results: Results, models: Sequence[Scored]) -> list[str]:
    if results.kind == "compare":
        warnings = results["warnings"]
        for run, model in zip(results.runs, models, strict=True):  # a warning about a run starts with its path
            warnings = [
                model.name + text.removeprefix(run.name) if text.startswith(f"{run.name} ") else text
                for text in warnings
            ]
        return warnings
    (model,) = models
    warnings = [*model.scores.warnings, *results["dataset"].get("warnings", [])]
    if (results.get("selection") or {}).get("split") == model.split:
        warnings.insert(0, "The model was selected on these rows, which flatters it.")
    if results.shortcuts and results.shortcuts.failed:
        warnings.append("The search for shortcuts failed, so none is listed.")
    return warnings


def _of_verdict(verdict: Verdict) -> Opening:
    before, after = Scored("", verdict.split, verdict.erm), Scored("", verdict.split, verdict.chosen)
    headline, figures = headline_of(verdict.outcome, after.unit, verdict.reference), _own_figures(after)
    if verdict.is_withheld:
        headline = headline_of("withheld", after.unit, verdict.reference)
    if verdict.reference == "given" and verdict.is_unchanged:
        headline = "The model was left as it is"
    elif verdict.outcome != "erm":
        figures = _paired_figures(before, after, verdict.difference)
    if verdict.of_label and not verdict.is_unchanged:
        headline += f" for {verdict.of_label}"
    return Opening(TONES[verdict.outcome], headline, [verdict.text, *cue_lists(verdict)], figures)


def _of_comparison(models: Sequence[Scored], differences: Sequence[Difference]) -> Opening:
    reference, *others = models
    pairs = list(zip(others, differences, strict=True))
    outcomes = [difference.outcome for difference in differences]
    where = f"{reference.name} on the worst {reference.unit}"
    if len(others) == 1:
        tone, relation = TONES[outcomes[0]], RELATIONS[outcomes[0]]
        headline, sentences = f"{others[0].name} {relation} {where}", _against(reference, *pairs[0])
        return Opening(tone, headline, [sentences], _paired_figures(reference, *pairs[0]))
    paragraphs = [
        f"{model.name} {RELATIONS[difference.outcome]} {reference.name}. {_against(reference, model, difference)}"
        for model, difference in pairs
    ]
    better = outcomes.count("better")
    headline = f"{better or 'None'} of {len(others)} runs {'are' if better > 1 else 'is'} clearly better than {where}"
    figures = [
        Figure(model.name, share(model.worst_accuracy), f"worst {model.unit}; {share(model.scores.accuracy)} overall")
        for model in models
    ]
    return Opening("good" if better else "neutral", headline, paragraphs, figures)


def _against(reference: Scored, model: Scored, difference: Difference) -> str:
    change = round(100 * (model.scores.accuracy - reference.scores.accuracy), 1)
    price = "Average accuracy is the same."
    if change:
        price = f"It {'gains' if change > 0 else 'gives up'} {abs(change):.1f} points of average accuracy."
    return (
        f"Its worst {model.unit} scores {share(model.worst_accuracy)} against {share(reference.worst_accuracy)}, "
        f"a difference of {signed(difference.value)} points (95% interval {signed_span(difference.interval)}). "
        f"{price}"
    )


def _paired_figures(reference: Scored, model: Scored, difference: Difference) -> list[Figure]:
    before, after = reference.scores.accuracy, model.scores.accuracy
    return [
        Figure(f"Worst {model.unit}", share(model.worst_accuracy), f"from {share(reference.worst_accuracy)}"),
        Figure("Change, in points", signed(difference.value), f"95% interval {signed_span(difference.interval)}"),
        Figure("Average", share(after), f"from {share(before)} ({signed(after - before)} points)"),
    ]


def _of_one_model(model: Scored, shortcuts: Discovery | None) -> Opening:
    average, unit = share(model.scores.accuracy), model.unit
    behind, found = _clearly_behind(model), shortcuts.found if shortcuts else []
    n_classes = len({group.label for group in model.worst_first})
    is_guessing = n_classes > 1 and model.scores.label_balanced_accuracy <= 1 / n_classes
    paragraphs = [_about_groups(model, behind)]
    if shortcuts and shortcuts.tried:
        paragraphs.append(_about_shortcuts(shortcuts))
    elif not model.scores.worst_group:
        paragraphs.append("The rows have no groups, so these scores cannot show whether the model leans on a shortcut.")
    if found and (unit == "class" or not behind):
        headline = f"The model may lean on a shortcut: {found[0].name}"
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


def _clearly_behind(model: Scored) -> list[Group]:
    """The groups that are further below the average than the unluckiest of so many would be by chance."""
    bar = CHANCE_OF_A_FALSE_ALARM / max(len(model.worst_first), 1)
    average = model.scores.accuracy
    below = [group for group in model.worst_first if group.shown_interval[1] < average]  # which allows for units
    return [group for group in below if bdtr(round(group.accuracy * group.n), group.n, average) < bar]


def _about_groups(model: Scored, behind: Sequence[Group]) -> str:
    if not model.worst_first:
        return "No row is in any group."
    worst, n_groups = model.worst_first[0], len(model.worst_first)
    if n_groups == 1:
        return f"Only one {model.unit} has rows: “{worst.name}”."
    gap = 100 * (model.scores.accuracy - worst.accuracy)
    standing = f"{abs(gap):.1f} points {'below' if gap >= 0 else 'above'} the average"
    sentence = f"The worst {model.unit} is “{worst.name}” ({counted(worst.n, 'row')}), {standing}."
    if not behind:
        return f"{sentence} Chance could explain that."
    verb = "fall" if len(behind) > 1 else "falls"
    return f"{sentence} {len(behind):,} of the {counted(n_groups, model.unit)} {verb} behind by more than chance."


def _about_shortcuts(shortcuts: Discovery) -> str:
    if not shortcuts.found:
        return f"No shortcut stood out among {counted(shortcuts.tried, 'candidate')}."
    top = shortcuts.found[0]
    return (
        f"In the class “{top.label}”, the model is right on {share(top.accuracy)} of the rows with the top "
        f"suspected cue ({top.name}), and on {share(top.rest_accuracy)} of the others."
    )


def _own_figures(model: Scored) -> list[Figure]:
    figures = [
        Figure("Average", share(model.scores.accuracy), f"of {counted(model.scores.n, 'row')}"),
        Figure("Label-balanced", share(model.scores.label_balanced_accuracy), "each class counts alike"),
    ]
    for worst in model.worst_first[:1]:
        note = f"95% interval {span(worst.shown_interval)}"
        figures.insert(0, Figure(f"Worst {model.unit}", share(worst.accuracy), note))
    return figures
