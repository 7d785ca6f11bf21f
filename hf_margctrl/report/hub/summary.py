"""The report's findings and tables as Markdown, for trackers, which show no page."""

from hf_margctrl.report.hub.cards import markdown_templates
from hf_margctrl.report.hub.privacy import publishable
from hf_margctrl.report.page.opening import opening_of, warnings_of
from hf_margctrl.report.page.scored import scored_models
from hf_margctrl.results.records import Results


def render_summary(results: Results) -> str:
    results = Results.of(publishable(results))
    models = scored_models(results, {})
    parts = {"opening": opening_of(results, models), "warnings": warnings_of(results, models)}
    return (
        markdown_templates()
        .get_template("summary.md.jinja")
        .render(run=results, model=next(iter(models), None), **parts)
    )
