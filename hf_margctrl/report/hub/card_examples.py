"""Rows of the user's data in a model card. They get there only on request, since a card may be published."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.data.examples import ExampleOf
from hf_margctrl.data.modalities.base import Example
from hf_margctrl.files import atomic_path
from hf_margctrl.report.page.example import excerpt
from hf_margctrl.report.page.mistakes import worst_group_mistakes
from hf_margctrl.report.page.scored import scored_models
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Results

MOST_SHORTCUTS_LISTED = 5
EXAMPLES_OF_EACH = 3


def choose_examples(
    results: Mapping[str, Any], predictions: Mapping[str, SplitPredictions], example_of: ExampleOf
) -> dict[str, list[Example]]:
    """By title: a few mistakes in the worst group, and a few rows with each suspected shortcut."""
    record = Results.of(results)
    (model,) = scored_models(record, predictions)
    wanted: dict[str, tuple[list[str], str | None]] = {}
    if mistakes := worst_group_mistakes(model):
        title = f"Mistakes in the worst {model.unit}: {model.worst_first[0].name}"
        wanted[title] = [mistake.row_id for mistake in mistakes], None
    for found in record.shortcuts.found[:MOST_SHORTCUTS_LISTED] if record.shortcuts else []:
        wanted[f"Class {found.label}: " * bool(found.label) + found.name] = list(found.examples), found.word
    return {
        title: [_shortened(example, word) for example in map(example_of, row_ids[:EXAMPLES_OF_EACH]) if example]
        for title, (row_ids, word) in wanted.items()
    }


def with_examples(
    folder: Path, results: Mapping[str, Any], examples: Mapping[str, Sequence[Example]]
) -> dict[str, Any]:
    """Write the thumbnails, and return `results` with them among its `files` and with `card_examples`."""
    sections, files = [], list(results.get("files", []))
    for section, (title, shown) in enumerate(examples.items(), start=1):
        pictures = []
        for number, thumbnail in enumerate(filter(None, (example.thumbnail for example in shown)), start=1):
            pictures.append(f"example-{section}-{number}.jpg")
            with atomic_path(folder / pictures[-1]) as temporary:
                temporary.write_bytes(thumbnail)
        files += pictures
        if shown:
            sections.append(
                {"title": title, "texts": [example.text for example in shown if example.text], "pictures": pictures}
            )
    return {**results, "files": files, "card_examples": sections}


def _shortened(example: Example, word: str | None) -> Example:
    text = example.text and " ".join("".join(excerpt(example.text, word)).split())
    return Example(text=text, thumbnail=example.thumbnail)
