"""Reading what `--shortcut` and `--not_shortcut` take. Nothing heavy is imported, so a slip is reported at once."""

import re
from pathlib import Path

from hf_margctrl.cues.columns import ColumnCue
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.marks import MarksCue
from hf_margctrl.cues.pairs import pair_cue_of
from hf_margctrl.cues.words import PatternCue, WordCue
from hf_margctrl.data.read.tables import is_table
from hf_margctrl.data.values import folded
from hf_margctrl.errors import InputError

FORMS = "words:muslim,islam, regex:PATTERN, column:site, concept:water|land, pair:negation or found:runs/audit#1"


def cue_of_spec(spec: str) -> Cue:
    """The cue of a `words:`, `regex:`, `column:`, `concept:` or `pair:` spec."""
    form, _, text = spec.partition(":")
    if form not in ("words", "regex", "column", "concept", "pair") or not text.strip():
        raise InputError(f"Cannot read the shortcut {spec!r}. Write it in one of these forms: {FORMS}.")
    if form == "column":
        file, _, column = text.strip().rpartition("#")
        return MarksCue.read(Path(file).expanduser(), column) if is_table(Path(file)) else ColumnCue.of(text.strip())
    if form == "pair":
        return pair_cue_of(text.strip())
    if form == "concept":
        if not (descriptions := list(dict.fromkeys(filter(None, map(str.strip, text.split("|")))))):
            raise InputError(f"The shortcut {spec!r} describes nothing. Write it as in concept:water|land.")
        return ConceptCue.of(*descriptions)
    if form == "regex":
        try:
            re.compile(text)
        except re.error as error:
            raise InputError(f"The pattern {text!r} is not a regular expression ({error}). Correct it.") from error
        return PatternCue("word", f"matches {text}", f"pattern {text}", text)
    # A backslash keeps the comma after it inside a phrase.
    listed = (re.sub(r"\\([\\,])", r"\1", item).strip() for item in re.findall(r"(?:\\[\\,]|[^,])+", text))
    if not (words := list(dict.fromkeys(folded(word) for word in listed if word))):
        raise InputError(f"The shortcut {spec!r} names no word. Write it as in words:muslim,islam.")
    return WordCue.of(*words)
