"""`report.html`: one page that needs no script, network or other file."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2

from hf_margctrl.data.examples import ExampleOf
from hf_margctrl.files import atomic_path
from hf_margctrl.report.page.abuse import abuse_detector
from hf_margctrl.report.page.edits import edited_rows
from hf_margctrl.report.page.example import Change, LookAt, excerpt
from hf_margctrl.report.page.groups import group_charts
from hf_margctrl.report.page.histograms import margin_histograms
from hf_margctrl.report.page.lines import training_curves
from hf_margctrl.report.page.mistakes import label_errors, worst_group_mistakes
from hf_margctrl.report.page.opening import opening_of, warnings_of
from hf_margctrl.report.page.scored import scored_models
from hf_margctrl.report.rates import rate_tables
from hf_margctrl.results import wording
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Results
from hf_margctrl.results.stored import REPORT_FILE
from hf_margctrl.results.wording import span

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "share": wording.share,
    "span": span,
    "counted": wording.counted,
    "thousands": "{:,}".format,
    "excerpt": excerpt,
    "base64": lambda content: base64.b64encode(content).decode(),
}


TEMPLATES.globals |= {
    name: getattr(wording, name) for name in ("with_direction", "evidence_for", "outcome_of", "repeat_counts")
}


def write_report(
    folder: Path,
    results: Mapping[str, Any],
    predictions: Mapping[str, SplitPredictions],
    example_of: ExampleOf | None = None,
    look_at: LookAt | None = None,
    changes: Sequence[Change] = (),
) -> None:
    """Write the page of a `train`, `audit` or `compare` run.

    `predictions` is by split, or for `compare` by run. `example_of(row_id)` gives a row's text or thumbnail, and
    `look_at` what the model goes by in it.
    """
    page = render_report(Results.of(results), predictions, example_of, look_at, changes)
    with atomic_path(folder / REPORT_FILE) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")  # a file's name may not be valid Unicode


def render_report(
    results: Results,
    predictions: Mapping[str, SplitPredictions],
    example_of: ExampleOf | None = None,
    look_at: LookAt | None = None,
    changes: Sequence[Change] = (),
) -> str:
    models = scored_models(results, predictions)
    return TEMPLATES.get_template("report.html.jinja").render(
        run=results,
        models=models,
        opening=opening_of(results, models),
        warnings=warnings_of(results, models),
        charts=group_charts(results, models),
        rates=[] if results.kind == "compare" or not models else rate_tables(models[0].scores),
        histograms=margin_histograms(models),
        curves=training_curves(results),
        mistakes=worst_group_mistakes(models[0]) if example_of and models else [],
        label_errors=label_errors(models),
        example_of=example_of or (lambda row_id: None),
        look_at=cache(look_at or (lambda row_id, word: None)),
        changes=changes,
        is_abusive=abuse_detector(results),
        edited_rows=partial(edited_rows, kind=results.get("dataset", {}).get("kind")),
    )
