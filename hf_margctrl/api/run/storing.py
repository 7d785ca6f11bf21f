"""Writing a finished run into its folder."""

from collections.abc import Sequence

from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.seen import SEEN_FILE, Seen
from hf_margctrl.data.task import Task
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.saving import save_classifier
from hf_margctrl.report.attribution import Looker
from hf_margctrl.report.curves import CURVES_FILE, plot_curves
from hf_margctrl.report.hub.card_examples import choose_examples
from hf_margctrl.report.hub.cards import write_card
from hf_margctrl.report.marks import MARKS_FILE, write_rows_to_label, write_rows_to_mark
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.report.page.example import Change
from hf_margctrl.results.folder import RunFolder
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Results
from hf_margctrl.results.replacing import replacing_run
from hf_margctrl.results.stored import CARD_FILE, PREDICTIONS_FILE, RESULTS_FILE, write_predictions, write_results
from hf_margctrl.shortcuts.cues.marks import MarksCue


def store_run(
    folder: RunFolder,
    results: Results,
    predictions: dict[str, SplitPredictions],
    network: Network,
    task: Task,
    to_mark: MarksCue | None,
    card_examples: bool,
    changes: Sequence[Change] | None,
) -> None:
    """With None for `changes`, the report has no heat maps at all."""
    with replacing_run(folder.path) as draft:
        files, example_of = save_classifier(network.model, network.processor, draft), examples_from(task)
        files += [*[PREDICTIONS_FILE] * bool(predictions), CARD_FILE, RESULTS_FILE, REPORT_FILE]
        # It is not among the run's files, so that it is never pushed, and no later run removes what was filled in.
        if to_mark and results.verdict and not (folder.path / MARKS_FILE).exists():
            write_rows_to_mark(draft / MARKS_FILE, task, to_mark)
            results.verdict.rows_to_mark = MARKS_FILE
        if results.verdict:
            results.verdict.rows_to_label = write_rows_to_label(draft, folder.path, results.verdict.suspects)
        if predictions:
            write_predictions(draft, predictions)
        if seen := Seen.of(network.model):
            seen.write(draft)
            files.append(SEEN_FILE)
        if results["history"] and predictions:
            plot_curves(results, draft / CURVES_FILE)
            files.append(CURVES_FILE)
        results.files = files
        results.point_specs_at(folder.path)
        look_at = None if changes is None or task.is_multi_label else Looker(network, task, task.label_names)
        write_report(draft, results, predictions, example_of, look_at, changes or ())
        examples = choose_examples(results, predictions, example_of) if card_examples and predictions else None
        write_results(draft, write_card(draft, results, examples))
