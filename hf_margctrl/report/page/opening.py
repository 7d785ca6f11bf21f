"""What the page says first: the verdict in plain words, and the few figures behind it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
from scipy.special import bdtr

from hf_margctrl.report.page.scored import Scored
from hf_margctrl.results.records import Difference, Discovery, Group, Results, Shortcut, Verdict
from hf_margctrl.results.verdict_text import headline_of
from hf_margctrl.results.wording import (
    counted,
    cue_lists,
    evidence_for,
    share,
    signed,
    signed_span,
    span,
    with_direction,
)
from hf_margctrl.shortcuts.rules import WIDEST_INTERVAL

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
    next_steps: Sequence[tuple[str, str]] = ()  # a sentence, and a command


def opening_of(results: Results, models: Sequence[Scored]) -> Opening:
    if results.kind == "compare":
        return _of_comparison(models, [run.difference for run in results.runs if run.difference])
    if verdict := results.verdict:
        return replace(_of_verdict(verdict), next_steps=_next_steps(results, verdict.suspects))
    search, scores = results.shortcuts, _of_one_model(models[0], results.shortcuts) if models else None
    if not (search and search.found):
        return scores or _of_no_finding(cast(Discovery, search), results.has_model)
    found = _of_findings(search.found, results.has_model)
    paragraphs = found.paragraphs + ([f"{scores.headline}. {scores.paragraphs[0]}"] if scores else [])
    figures = found.figures + (scores.figures[:2] if scores else [])
    return replace(found, paragraphs=paragraphs, figures=figures, next_steps=_next_steps(results, search.found))


def _of_findings(found: Sequence[Shortcut], has_model: bool) -> Opening:
    top = found[0]
    who = (
        ("The model leans on" if top.confirmation else "The model may lean on")
        if has_model
        else "A model could lean on"
    )
    headline = f"{who} {'a shortcut: ' * (not top.question)}{with_direction(top)}"
    paragraphs = [" ".join([*evidence_for(top), top.question or "Only you can say that it is no fair reason."])]
    paragraphs += [f"Also found: {'; '.join(map(with_direction, found[1:4]))}."] * (len(found) > 1)
    figures = []
    if edit := top.confirmation:
        figures.append(
            Figure("Predictions that its edit flips", share(edit.rate), f"95% interval {span(edit['interval'])}")
        )
    if top.availability is not None and not has_model:
        figures.append(
            Figure("Right by this cue alone", share(top.availability), f"guessing gets {share(top.chance or 0)}")
        )
    return Opening("neutral" if top.question else "bad", headline, paragraphs, figures)


def _of_no_finding(search: Discovery | None, has_model: bool) -> Opening:
    checks = [check for check in search.checks if check.passed is not None] if search else []
    tried = f"{counted(search.tried, 'cue')} on {counted(search.found_on, 'row')}" if search else "nothing"
    risk = "The model may still lean on" if has_model else "The data may still hold"
    paragraph = f"The audit tried {tried}, with {counted(len(checks), 'check')}. {risk} one that it cannot think of."
    return Opening("neutral", "No shortcut stood out", [paragraph], [])


def _next_steps(results: Results, found: Sequence[Shortcut]) -> list[tuple[str, str]]:
    """With no path, since the page gets passed on."""
    if not found or not found[0].spec:
        return []
    spec = "found:RUN#" + found[0].spec.rpartition("#")[2] if found[0].spec.startswith("found:") else found[0].spec
    model, cue = results["model"].get("hub_id") if results.kind == "audit" else None, shlex.quote(spec)
    if not results.has_model:
        return [("To train without it:", f"hf-margctrl train --dataset DATA --shortcut {cue}")]
    if results.is_of_a_judge:
        fair = ("To rule out its liking for a position, ask it in both orders:", "judge = audit.in_both_orders()")
        return [fair] * any(listed.kind == "position" for listed in found)
    repair = f"hf-margctrl repair --model {model or 'MODEL'} --dataset DATA"
    steps = [(f"If that ({found[0].name}) is a shortcut, train it out:", f"{repair} --shortcut {cue}")]
    if table := getattr(results.verdict or results.shortcuts, "rows_to_label", None):
        steps.append(
            (f"If it matters only at times, label the rows of {table}:", f"{repair} --counter_examples {table}")
        )
    return steps


def warnings_of(results: Results, models: Sequence[Scored]) -> list[str]:
    if results.kind == "compare":
        warnings = results["warnings"]
        for run, model in zip(results.runs, models, strict=True):  # a warning about a run starts with its path
            warnings = [
                model.name + text.removeprefix(run.name) if text.startswith(f"{run.name} ") else text
                for text in warnings
            ]
        return warnings
    warnings = [*(text for model in models for text in model.scores.warnings), *results["dataset"].get("warnings", [])]
    if models and (results.get("selection") or {}).get("split") == models[0].split:
        warnings.insert(0, "The model was selected on these rows, which flatters it.")
    if results.shortcuts and results.shortcuts.failed:
        warnings.append("The search for shortcuts failed, so none is listed.")
    return warnings


def _of_verdict(verdict: Verdict) -> Opening:
    headline, figures = headline_of(verdict), []
    if verdict.of_label and not verdict.is_unchanged:
        headline += f" for {verdict.of_label}"
    if not (verdict.chosen and verdict.erm and verdict.difference):
        figures = [Figure("Real rows whose prediction changed", share(verdict.changed))]
    elif verdict.outcome == "erm" or verdict.is_unchanged:
        figures = _own_figures(Scored("", verdict.split, verdict.chosen))
    else:
        before, after = verdict.erm.accuracy, verdict.chosen.accuracy
        figures = [
            Figure("Accuracy on real rows", share(after), f"from {share(before)} ({signed(after - before)} points)")
        ]
        if np.ptp((worst := verdict.difference).interval) <= WIDEST_INTERVAL and (
            verdict.groups != "classes" or not verdict.rests_on or verdict.rests_on == "groups"
        ):
            title, gain = (
                f"Worst {'class' if verdict.groups == 'classes' else 'group'}",
                f"{signed(worst.value)} points",
            )
            figures.append(
                Figure(
                    title,
                    share(worst.get("after", verdict.chosen.worst_accuracy)),
                    f"{gain}; 95% interval {signed_span(worst.interval)}",
                )
            )
    for change in verdict.reliance[:1]:
        old, new = (share(flips.rate) for flips in (change.before, change.after))
        figures.append(Figure("Flips on edited rows", new, f"from {old}"))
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
    behind = _clearly_behind(model)
    n_classes = len({group.label for group in model.worst_first})
    is_guessing = n_classes > 1 and model.scores.label_balanced_accuracy <= 1 / n_classes
    paragraphs = [_about_groups(model, behind)]
    if shortcuts and shortcuts.tried:
        paragraphs.append(f"No shortcut stood out among {counted(shortcuts.tried, 'candidate')}.")
    elif not model.scores.worst_group:
        paragraphs.append("The rows have no groups, so these scores cannot show whether the model leans on a shortcut.")
    if behind:
        headline = f"Right {average} of the time, but only {share(model.worst_accuracy)} in the worst {unit}"
    elif is_guessing:
        headline = f"Right {average} of the time, and no better than guessing"
    else:
        headline = f"Right {average} of the time"
        if len(model.worst_first) > 1:
            headline += f", and no {unit} is clearly behind"
    return Opening("bad" if behind or is_guessing else "neutral", headline, paragraphs, _own_figures(model))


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
    if n_groups == 1 and "ties" in model.scores:
        return "That is how often the chosen answer wins."
    if n_groups == 1:
        return f"Only one {model.unit} has rows: “{worst.name}”."
    if worst.accuracy == model.worst_first[-1].accuracy:
        return f"Every {model.unit} has the same accuracy."
    gap = 100 * (model.scores.accuracy - worst.accuracy)
    standing = f"{abs(gap):.1f} points {'below' if gap >= 0 else 'above'} the average"
    sentence = f"The worst {model.unit} is “{worst.name}” ({counted(worst.n, 'row')}), {standing}."
    if not behind:
        return f"{sentence} Chance could explain that."
    verb = "fall" if len(behind) > 1 else "falls"
    return f"{sentence} {len(behind):,} of the {counted(n_groups, model.unit)} {verb} behind by more than chance."


def _own_figures(model: Scored) -> list[Figure]:
    figures = [
        Figure("Average", share(model.scores.accuracy), f"of {counted(model.scores.n, 'row')}"),
        Figure("Label-balanced", share(model.scores.label_balanced_accuracy), "each class counts alike"),
    ]
    if len(model.worst_first) == 1:
        return [replace(figures[0], note=f"95% interval {span(model.worst_first[0].shown_interval)}")]
    for worst in model.worst_first[:1]:
        note = f"95% interval {span(worst.shown_interval)}"
        figures.insert(0, Figure(f"Worst {model.unit}", share(worst.accuracy), note))
    return figures
