"""Writing a finished run into its folder."""

from typing import Any

from hf_margctrl.data.examples import ExampleOf
from hf_margctrl.hub.card_examples import choose_examples
from hf_margctrl.hub.cards import CARD_FILE, write_card
from hf_margctrl.models.saving import save_classifier
from hf_margctrl.report.curves import CURVES_FILE, plot_curves
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.results.folder import RunFolder
from hf_margctrl.results.records import Results
from hf_margctrl.results.stored import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    SplitPredictions,
    write_predictions,
    write_results,
)


def store_run(
    folder: RunFolder,
    results: Results,
    predictions: dict[str, SplitPredictions],
    model: Any,
    processor: Any,
    example_of: ExampleOf,
    card_examples: bool,
) -> None:
    folder.remove_replaced_run()
    files = [*save_classifier(model, processor, folder.path), PREDICTIONS_FILE, CARD_FILE, RESULTS_FILE, REPORT_FILE]
    write_predictions(folder.path, predictions)
    if results["history"]:
        plot_curves(results, folder.path / CURVES_FILE)
        files.append(CURVES_FILE)
    results.files = files
    results.point_specs_at(folder.path)
    write_report(folder.path, results, predictions, example_of)
    examples = choose_examples(results, predictions, example_of) if card_examples else None
    write_results(folder.path, write_card(folder.path, results, examples))
