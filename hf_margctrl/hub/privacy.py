"""What may be published of a run's results: nothing that was taken from single rows, unless the user asked."""

from collections.abc import Mapping
from typing import Any

# A found word may be somebody's name, and a column's value their address.
UNNAMED = {"word": "a word", "column": "a column's value", "marks": "a cluster of rows", "concept": "a description"}


def publishable(results: Mapping[str, Any]) -> dict[str, Any]:
    """Ids of rows, which may be file names or a table's own keys, and cues' rules are always left out."""
    names_cues = "card_examples" in results

    def cleaned(value: Any, is_private: bool = False) -> Any:
        if isinstance(value, list):
            return [cleaned(item, is_private) for item in value]
        if not isinstance(value, dict):
            return value
        hidden: dict[str, Any] = {"examples": [], "rule": None, "spec": None, "naming": None}
        if not names_cues and value.get("kind") in UNNAMED:
            is_private, hidden = True, hidden | dict.fromkeys(("cue", "name"), UNNAMED[value["kind"]]) | {"word": None}
        if is_private:
            hidden["edit"] = "an edit"
        return {key: hidden[key] if key in hidden else cleaned(item, is_private) for key, item in value.items()}

    return {key: cleaned(value) if key in ("shortcuts", "verdict") else value for key, value in results.items()}
