"""A verdict in plain words. It names no word of the rows, since it is published."""

from collections.abc import Iterator, Sequence

from hf_margctrl.results.records import Difference, RelianceChange, Verdict
from hf_margctrl.results.wording import PUBLIC_SPEC, REFERENCES, counted, share

KEPT = {
    "erm": "ERM was best, so the model that was saved is a plainly trained one, with a new head.",
    "given": "The model that you gave was saved unchanged.",
}
HEADLINES = {
    ("better", "groups"): "The worst {unit} got better",
    ("worse", "groups"): "The worst {unit} got worse",
    ("better", "edits"): "The model got better: it leans less on the shortcut",
    ("better", "counter-examples"): "The model got better on rows like your counter-examples",
    ("worse", "edits"): "The model got worse, even where the shortcut tells nothing",
}


def headline_of(verdict: Verdict) -> str:
    unit = "class" if verdict.groups == "classes" else "group"
    if verdict.is_unchanged or verdict.outcome == "erm":
        return "Plain training (ERM) was best" if verdict.reference == "erm" else "The model was left as it is"
    if verdict.is_withheld:
        return f"The worst {unit} gained, but part of a class lost more"
    if verdict.outcome == "indistinguishable":
        return f"These rows cannot tell whether it is better than {REFERENCES[verdict.reference]}"
    return HEADLINES[verdict.outcome, verdict.rests_on or "groups"].format(unit=unit)


def verdict_text(verdict: Verdict) -> str:
    sentences = list(_unchanged(verdict) if verdict.is_unchanged else _changed(verdict))
    sentences += ["These rows also chose the model, which flatters it."] * (verdict.split == "validation")
    return " ".join(sentences)


def _unchanged(verdict: Verdict) -> Iterator[str]:
    yield KEPT[verdict.reference]
    if (scores := verdict.chosen) and len(scores.groups) == 1:
        yield f"On the {verdict.split} split its accuracy is {share(scores.accuracy)}."
    elif scores:
        yield (
            f"On the {verdict.split} split its worst {scores.unit} scores {share(scores.worst_accuracy)}, and its "
            f"average accuracy is {share(scores.accuracy)}."
        )
        if not scores.worst_group:
            yield "No groups were given or inferred, so a shortcut that was missed would not show here."


def _changed(verdict: Verdict) -> Iterator[str]:
    rows = f"On the {counted(verdict.n, verdict.split + ' row')} as they are"
    reference = REFERENCES[verdict.reference] + " on the same budget" * (verdict.reference == "erm")
    if not (verdict.chosen and verdict.erm):
        yield f"{rows}, {share(verdict.changed)} of the predictions changed. They have no labels to score them by."
    else:
        after, before = verdict.chosen, verdict.erm
        yield f"{rows}, accuracy is {share(after.accuracy)}, against {share(before.accuracy)} for {reference}."
        # Test rows with other group shares than the training rows can hide the price.
        old, new = before.train_weighted_accuracy, after.train_weighted_accuracy
        if old is not None and new is not None and round(new - old, 2) != round(after.accuracy - before.accuracy, 2):
            yield f"With the groups mixed as in training, it is {share(new)} against {share(old)}."
    yield from _about_reliance(verdict.reliance)
    if edited := verdict.on_edited_rows:
        yield f"On rows edited so that it tells nothing, class-balanced accuracy is {_in_words(edited)}."
    if added := verdict.on_counter_examples:
        yield f"On your counter-examples, each held out in turn, accuracy is {_in_words(added)}."
    yield from _about_groups(verdict)
    yield f"{headline_of(verdict)}."


def _about_reliance(changes: Sequence[RelianceChange]) -> Iterator[str]:
    """A cue whose name may hold words of the rows goes by its place in the list of what was trained out."""
    for number, change in enumerate(changes, 1):
        unnamed = f"shortcut {number}" if changes[1:] else "the shortcut"
        which = change.name if PUBLIC_SPEC.fullmatch(change.spec or "") else unnamed
        old, new = share(change.before.rate), share(change.after.rate)
        if number == 1:
            yield f"On edited rows, a change of {which} flips {new} of the predictions, against {old} before."
        else:
            yield f"For {which} it is {new} against {old}."


def _about_groups(verdict: Verdict) -> Iterator[str]:
    if not (verdict.chosen and verdict.erm and (difference := verdict.difference)):
        return
    if verdict.has_too_few:
        yield f"Too few of the {verdict.split} rows are known to go against the shortcut to measure them as a group."
    elif verdict.rests_on == "groups" or verdict.groups != "classes":
        worst = Difference.of(
            {"before": verdict.erm.worst_accuracy, "after": verdict.chosen.worst_accuracy} | difference
        )
        unit = {"classes": "class", "given": "group", "model-labelled": "model-labelled group"}[verdict.groups]
        yield f"In the worst {unit} of real rows, accuracy is {_in_words(worst)}."
        if verdict.n_small_groups:
            yield f"That leaves out {counted(verdict.n_small_groups, 'group')} with too few rows to measure."


def _in_words(difference: Difference) -> str:
    return (
        f"{share(difference['after'])} against {share(difference['before'])} ({100 * difference.value:+.1f} points; "
        f"95% interval {100 * difference.interval[0]:+.1f} to {100 * difference.interval[1]:+.1f})"
    )
