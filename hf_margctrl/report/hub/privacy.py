"""What may be published of a run's results: nothing that was taken from single rows, unless the user asked."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from hf_margctrl.data.benchmarks import BENCHMARKS
from hf_margctrl.results.wording import PUBLIC_SPEC

# A found word may be somebody's name, and a column's value their address.
UNNAMED = {"word": "a word", "column": "a column's value", "marks": "a cluster of rows", "concept": "a description"}
UNNAMED |= {"family": "a family of words"}

LOCAL_DATA = "local data"

PUBLIC_FLAGS = re.compile(
    r"loss|method|hp|budget|select|balance|optim|speed|encoding|delimiter|dataset_config|(model_)?revision|split_by|"
    r"fill_groups|positive_label|label_(names|map)|group_(mode|bins)|\w+_(columns?|strategy|type)"
)


def publishable(results: Mapping[str, Any]) -> dict[str, Any]:
    """Free text stays only where it can hold nothing but names of classes, groups, columns and repositories."""
    shows_words = "card_examples" in results
    public = {key: _without_rows(value, shows_words) for key, value in results.items() if key != "checksums"}
    dataset, model = results["dataset"], results["model"]
    is_own_network = dataset.get("kind") and not model.get("pipeline_tag") and results.get("method") != "repair"
    names = {
        "dataset": dataset_name(results),
        "model": model["name"] if model.get("hub_id") or is_own_network else None,
    }
    public["dataset"] |= {"name": names["dataset"], "notes": [], "warnings": [], "made_splits": made_splits(dataset)}
    public["model"]["name"] = names["model"] or "a local model"

    def flag_value(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [flag_value(name, item) for item in value]
        if not isinstance(value, str) or PUBLIC_FLAGS.fullmatch(name) or re.fullmatch(r"[\d.e-]+|true|false", value):
            return value
        if name in ("shortcut", "not_shortcut"):
            return value if shows_words or PUBLIC_SPEC.fullmatch(value) else f"{value.partition(':')[0]}:..."
        return value if value == names.get(name) or name in results.get("hyperparameters", {}) else name.upper()

    public["settings"] = {name: flag_value(name, value) for name, value in (results.get("settings") or {}).items()}
    if command := results.get("command"):
        words, name = shlex.split(command), ""
        for place, word in enumerate(words[2:], 2):
            name, words[place] = (word[2:], word) if word.startswith("--") else (name, flag_value(name, word))
        public["command"] = shlex.join(words)
    return public


def dataset_name(results: Mapping[str, Any]) -> str:
    """A file's or a folder's name may be a person's or a customer's."""
    dataset = results["dataset"]
    if (
        dataset.get("hub_id")
        or dataset["name"] in BENCHMARKS
        or (dataset["name"] and dataset["name"] == results.get("card", {}).get("dataset"))
    ):
        return str(dataset["name"])
    return LOCAL_DATA


def made_splits(dataset: Mapping[str, Any]) -> list[str]:
    """Those that were cut from the training rows. Format 1 began by saying so only in a note."""
    notes = " ".join(note for note in dataset.get("notes", []) if note.startswith("Made "))
    return list(dataset.get("made_splits", re.findall(r"a (\w+) split of", notes)))


def _without_rows(value: Any, shows_words: bool, is_private: bool = False) -> Any:
    if isinstance(value, list):
        return [_without_rows(item, shows_words, is_private) for item in value]
    if not isinstance(value, dict):
        return value
    hidden: dict[str, Any] = {"fingerprint": None} if "accuracy" in value else {}
    is_cue, is_public = "cue" in value or "passed" in value, PUBLIC_SPEC.fullmatch(value.get("spec") or "")
    if is_cue or "outcome" in value:
        hidden |= {"examples": [], "edits": [], "rule": None, "naming": None} | ({} if is_public else {"spec": None})
    if is_cue and not shows_words:
        hidden["counter_examples"] = None
    if is_cue and not (shows_words or is_public) and value.get("kind") in UNNAMED:
        is_private, hidden = True, hidden | dict.fromkeys(("cue", "name"), UNNAMED[value["kind"]]) | {"word": None}
    if is_private:
        hidden["edit"] = "an edit"
    return {
        key: hidden[key] if key in hidden else _without_rows(item, shows_words, is_private)
        for key, item in value.items()
    }
