"""`report.html`: one page that needs no script, network or other file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Template

from hf_margctrl.files import write_text
from hf_margctrl.report.page.example import Example, ExampleOf
from hf_margctrl.report.stored import SplitPredictions

__all__ = ["REPORT_FILE", "Example", "ExampleOf", "write_report"]

REPORT_FILE = "report.html"


def write_report(
    folder: Path,
    results: Mapping[str, Any],
    predictions: Mapping[str, SplitPredictions],
    example_of: ExampleOf | None = None,
) -> None:
    """Write the page of a `train`, `audit` or `compare` run. `example_of(row_id)` gives a row's text or thumbnail."""
    page = Template(
        "<!doctype html><title>{{ kind }}</title>{% for name, split in (splits or {}).items() %}"
        "<p>{{ name }}: accuracy {{ split.accuracy }}{% endfor %}",
        autoescape=True,
    )
    write_text(folder / REPORT_FILE, page.render(results))
