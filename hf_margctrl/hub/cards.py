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

from hf_margctrl.data.examples import Example
from hf_margctrl.files import write_text
from hf_margctrl.hub.card_examples import MOST_SHORTCUTS_LISTED, with_examples
from hf_margctrl.hub.metadata import card_metadata
from hf_margctrl.hub.privacy import publishable
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.report.rates import rate_tables
from hf_margctrl.report.terminal import AVERAGE_TITLES, percent, printable
from hf_margctrl.results.records import SplitScores

CARD_FILE = "README.md"
MOST_GROUPS_LISTED = 50
SMALL_GROUP = 30
PLOT_SUFFIXES = (".png", ".svg")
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
        loader=jinja2.PackageLoader("hf_margctrl.hub", ""),
        finalize=as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "group_name": group_name, "listed": _listed, "shown": _shown}
    environment.filters["rate_tables"] = lambda scores: rate_tables(SplitScores.of(scores))
    environment.globals["averages"] = AVERAGE_TITLES
    return environment


def render_card(results: Mapping[str, Any]) -> str:
    repo_id = (results.get("hub") or {}).get("repo_id")
    own_name = results.get("card", {}).get("model_name") or (repo_id and repo_id.rpartition("/")[2])
    title = " ".join((own_name or f"{Path(results['model']['name']).name}-{results['method']}").split())
    command = results.get("command")
    body = (
        markdown_templates()
        .get_template("model_card.md.jinja")
        .render(
            run=publishable(results),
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
    model, max_length = results["model"], results.get("settings", {}).get("max_length")
    if model["pipeline_tag"] and model["mode"] != "adapter":
        text = '"Some text.", truncation=True' + (f", max_length={max_length}" if max_length else "")
        examples = {"text-classification": text, "audio-classification": '"sound.wav"'}
        example = examples.get(model["pipeline_tag"], '"picture.jpg"')
        if results["dataset"].get("multi_label"):
            example += f', function_to_apply="sigmoid", top_k={len(results["dataset"]["label_names"])}'
        return (
            "from transformers import pipeline\n\n"
            f'classify = pipeline("{model["pipeline_tag"]}", model="{source}")\n'
            f"classify({example})"
        )
    if results["dataset"].get("kind") == "table":
        return 'import hf_margctrl\n\nhf_margctrl.load_result("path/to/this/folder").predict("new_rows.csv")'
    return f'import hf_margctrl\n\nmodel = hf_margctrl.load_model("{source}")'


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
