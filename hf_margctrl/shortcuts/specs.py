"""From whatever names a shortcut to its cue: a spec, a finding, or the ranks of a stored audit.

Nothing heavy is imported, so a slip is reported at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hf_margctrl.data.limits import MOST_GROUP_VALUES
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.results.records import NamedCue
from hf_margctrl.results.stored import read_results
from hf_margctrl.shortcuts.cues.base import UNKNOWN, Cue, cue_classes
from hf_margctrl.shortcuts.cues.cluster import ClusterCue
from hf_margctrl.shortcuts.cues.concept import ConceptCue
from hf_margctrl.shortcuts.sample import Sample

ShortcutLike = str | Cue | NamedCue


def cues_of(shortcuts: Iterable[ShortcutLike]) -> list[Cue]:
    cues: list[Cue] = []
    for given in shortcuts:
        if isinstance(given, str):
            cues += _stored_cues(given.removeprefix("found:")) if given.startswith("found:") else [cue_of_spec(given)]
        elif isinstance(given, Cue | NamedCue):
            cues.append(given if isinstance(given, Cue) else given.cue)
        else:
            raise InputError(f"A shortcut is one that an audit found, or text such as {_examples()}, not {given!r}.")
    return list(dict.fromkeys(cues))


def cue_of_spec(spec: str) -> Cue:
    form, _, text = spec.partition(":")
    kind = next((kind for kind in cue_classes() if kind.form == form != ""), None)
    if kind is None or bool(text.strip()) != (":" in kind.example):
        raise InputError(f"Cannot read the shortcut {spec!r}. Write it in one of these forms: {_examples()}.")
    return replace(kind.parse(text), is_typed=True)


def fitted_to(sample: Sample, named: Sequence[Cue], spared: Sequence[Cue]) -> tuple[list[Cue], list[Cue]]:
    """`--shortcut` and `--not_shortcut` with their columns found and binned. What cannot work is refused."""
    named, spared = ([cue.fitted(sample) for cue in given] for given in (named, spared))
    if both := {cue.subject for cue in named} & {cue.subject for cue in spared}:
        raise InputError(f"Both --shortcut and --not_shortcut name the {min(both)}. Leave one of them out.")
    for cue in named:
        if isinstance(cue, ConceptCue):
            cue.refuse_if_it_restates_a_class(sample)
    return list(named), list(spared)


def refuse_constant(sample: Sample, named: Sequence[Cue]) -> None:
    """Of the kinds whose values are quickly read."""
    for cue in named:
        if cue.kind in ("column", "word") and (values := cue.values(sample)) is not None:
            n_values = len(set(np.unique(values).tolist()) - {UNKNOWN})
            is_everywhere = cue.kind == "word" and cue.can_be_moved(sample) and cue.holds(sample).all()
            if (n_values < 2 and not is_everywhere) or (n_values > MOST_GROUP_VALUES and not cue.can_be_moved(sample)):
                raise InputError(
                    f"The shortcut ({cue.name}) is {'the same in every row' if n_values < 2 else 'like an id'}, so "
                    "its rows cannot be compared with others. Check its spelling, or name another."
                )


def _examples() -> str:
    return ", ".join(sorted(kind.example for kind in cue_classes() if kind.example)) + " or found:runs/audit#1"


def _stored_cues(location: str) -> Iterator[Cue]:
    name, _, ranks = (location, "", "") if "#" not in location or Path(location).is_dir() else location.rpartition("#")
    folder = Path(name).expanduser()
    results = read_results(folder)
    named = results.named_cues()
    wanted = [rank.strip() for rank in ranks.split(",")] if ranks else [rank for rank in named if rank.isdigit()]
    if not wanted:
        raise InputError(f"{folder} lists no shortcut. Name one yourself, or leave found:{location} out.")
    for rank in wanted:
        if rank not in named:
            raise unknown(f"rank in {folder}:", rank, named)
        if isinstance(cue := named[rank].cue, ClusterCue):
            cue = replace(cue, model=str(folder) if results.kind == "train" else results["settings"]["model"])
        yield cue
