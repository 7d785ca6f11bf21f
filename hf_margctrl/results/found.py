"""From whatever names a shortcut to its cue: a spec, a finding, or the ranks of a stored audit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hf_margctrl.cues import Cue
from hf_margctrl.cues.slices import SliceCue
from hf_margctrl.cues.specs import FORMS, cue_of_spec
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.results.records import NamedCue
from hf_margctrl.results.stored import read_results

ShortcutLike = str | Cue | NamedCue


def cues_of(shortcuts: Iterable[ShortcutLike]) -> list[Cue]:
    cues: list[Cue] = []
    for one in shortcuts:
        if isinstance(one, str):
            cues += _stored_cues(one.removeprefix("found:")) if one.startswith("found:") else [cue_of_spec(one)]
        elif isinstance(one, Cue | NamedCue):
            cues.append(one if isinstance(one, Cue) else one.cue)
        else:
            raise InputError(f"A shortcut is one that an audit found, or text such as {FORMS}, not {one!r}.")
    return list(dict.fromkeys(cues))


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
        cue = named[rank].cue
        if isinstance(cue, SliceCue):
            cue = replace(cue, model=str(folder) if results.kind == "train" else results["settings"]["model"])
        yield cue
