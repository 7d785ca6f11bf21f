"""A trained model's card, rendered from `results.json` alone."""

import html
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from huggingface_hub import CardData
from markupsafe import Markup

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.base import Example
from hf_margctrl.files import write_text
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.report.hub.card_examples import MOST_SHORTCUTS_LISTED, with_examples
from hf_margctrl.report.hub.metadata import card_metadata, split_title
from hf_margctrl.report.hub.privacy import publishable
from hf_margctrl.report.rates import rate_tables
from hf_margctrl.report.terminal import AVERAGE_TITLES
from hf_margctrl.results.records import SplitScores
from hf_margctrl.results.stored import CARD_FILE
from hf_margctrl.results.wording import evidence_for, percent, printable, with_direction

MOST_GROUPS_LISTED = 50
SMALL_GROUP = 30
PLOT_SUFFIXES = (".png", ".svg")

EXAMPLES = {
    "text": '"Some text."',
    "pair": '{"text": "Some text.", "text_pair": "Another."}',
    "preference": '{"prompt": "A question.", "chosen": "An answer.", "rejected": "Another."}',
    "image": '"picture.jpg"',
    "audio": '"sound.wav"',
    "video": '"video.mp4"',
    "table": '"new_rows.csv"',
    "vector": '"new_rows.parquet"',
}
# What Markdown would act on: markup, an underscore outside a word, a list marker, and what makes an automatic link.
ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?=[- ])|:(?=//)|(?<=www)\.|@")
NUMBERED = re.compile(r"^\d+(?=[.)] )")


def write_card(
    folder: Path, results: Mapping[str, Any], examples: Mapping[str, Sequence[Example]] | None = None
) -> dict[str, Any]:
    """Return the results that the card was rendered from, to be stored: they hold the `examples`, if any were given."""
    shown = with_examples(folder, results, examples) if examples else dict(results)
    write_text(folder / CARD_FILE, render_card(shown))
    return shown


@cache
def markdown_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hf_margctrl.report.hub", ""),
        finalize=as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "group_name": group_name, "listed": _listed, "shown": _shown}
    environment.filters["rate_tables"] = lambda scores: rate_tables(SplitScores.of(scores))
    environment.globals |= {"averages": AVERAGE_TITLES, "split_title": split_title}
    environment.globals |= {"with_direction": with_direction, "evidence_for": evidence_for}
    return environment


def render_card(results: Mapping[str, Any]) -> str:
    results = publishable(results)
    repo_id = (results.get("hub") or {}).get("repo_id")
    own_name = results.get("card", {}).get("model_name") or (repo_id and repo_id.rpartition("/")[2])
    title = " ".join(
        (own_name or f"{Path(results['model']['name']).name.replace('a local ', '')}-{results['method']}").split()
    )
    command = results.get("command")
    body = (
        markdown_templates()
        .get_template("model_card.md.jinja")
        .render(
            run=results,
            title=title,
            plots=[Markup(quote(name)) for name in results.get("files", []) if name.endswith(PLOT_SUFFIXES)],
            usage=_code_block("python", _usage(results, repo_id or "path/to/this/folder")),
            command=command and _code_block("bash", command),
            most_shortcuts=MOST_SHORTCUTS_LISTED,
            small_group=SMALL_GROUP,
            training_settings=_main_settings(results.get("settings", {})),
        )
    )
    return f"---\n{CardData(**card_metadata(results, title)).to_yaml()}\n---\n\n{body}"


def as_markdown(value: Any) -> str:
    """Every value that the template prints passes through here, so that no label or column name becomes markup."""
    if isinstance(value, Markup):
        return value
    text = ACTIVE.sub(r"\\\g<0>", printable(str(value)))
    return html.escape(NUMBERED.sub(r"\g<0>\\", text), quote=False)


def _code_block(language: str, code: str) -> Markup:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return Markup(f"{fence}{language}\n{code}\n{fence}")


def _usage(results: Mapping[str, Any], source: str) -> str:
    """A stock pipeline where that gives the scored predictions, and else our own."""
    model, dataset, settings = results["model"], results["dataset"], results.get("settings", {})
    kind = dataset.get("kind") or next(
        (name for name, modality in MODALITIES.items() if modality.pipeline_tag == model["pipeline_tag"]), None
    )
    example = EXAMPLES["pair" if kind == "text" and len(dataset.get("input_names", [])) == 2 else kind or "vector"]
    has_threshold = any(settings.get(name) is not None for name in ("threshold", "target_fpr"))
    is_stock = model.get("is_stock", not has_threshold and dataset.get("kind") in (None, "text"))
    if not model["pipeline_tag"] and not dataset.get("kind"):  # a Trainer's model, whose inputs only its user knows
        return f'import hf_margctrl\n\nmodel = hf_margctrl.load_model("{source}")'
    if not (is_stock and model["pipeline_tag"] and model["mode"] != "adapter"):
        return f'import hf_margctrl\n\nclassify = hf_margctrl.pipeline("{source}")\nclassify({example})'
    options = ", truncation=True" * (kind == "text")
    if kind == "text" and "is_stock" not in model and dataset.get("kind"):  # its tokenizer does not hold the cut
        options += f", max_length={settings.get('max_length') or MODALITIES[kind].default_max_length}"
    if dataset.get("multi_label"):
        example += f', function_to_apply="sigmoid", top_k={len(dataset["label_names"])}'
    return (
        "from transformers import pipeline\n\n"
        f'classify = pipeline("{model["pipeline_tag"]}", model="{source}"{options})\n'
        f"classify({example})"
    )


def _main_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    length = "max_steps" if (settings.get("max_steps") or 0) > 0 else "num_train_epochs"  # the first overrides
    names = ("learning_rate", "weight_decay", length, "balance", "seed")
    return {name: settings[name] for name in names if settings.get(name) is not None}


def _listed(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if len(groups) <= MOST_GROUPS_LISTED:
        return groups
    return sorted(groups, key=lambda group: group["accuracy"] if group["n"] else 2)[:MOST_GROUPS_LISTED]


def _shown(value: Any) -> str:
    """A hyperparameter's value, which may be one for each class."""
    if isinstance(value, Mapping):
        return ", ".join(f"{label}: {_shown(item)}" for label, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value))
    if value is None:
        return "default"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
