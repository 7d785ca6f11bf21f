"""What must not matter to a selection is shuffled, and the selection must stay as it was."""

from types import SimpleNamespace

import numpy as np
import pytest

from hf_margctrl.cli.sweep.pruning import Pruning
from hf_margctrl.data.loading import load_task
from hf_margctrl.trainers.support.selection import BestWeights


@pytest.fixture
def shuffle(monkeypatch):
    def in_later_sweeps(split, column):
        def load_shuffled(*given, **flags):
            task = load_task(*given, **flags)
            rows = task.splits[split]
            values = np.random.default_rng(0).permutation(list(rows[column])).tolist()
            task.splits[split] = rows.remove_columns(column).add_column(column, values)
            return task

        monkeypatch.setattr("hf_margctrl.cli.sweep.load_task", load_shuffled)

    return in_later_sweeps


def under(rule, results):
    """All that one rule decided, and what came of it apart from scores by group."""
    winners = [method["winners"][rule] for method in results["methods"]]
    return {
        "validation": [trial["validation"][rule] for trial in results["trials"]],
        "winners": [(winner["command"], [run["step"] for run in winner["runs"]]) for winner in winners],
        "test": [winner["mean"]["accuracy"] for winner in winners],
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--loss sd jtt dfr afr xrm --trials 2 --seeds 0 --patience 1 --space afr:refit_steps=10 dfr:l1_penalty=1",
        "--loss erm --trials 8 --seeds 0 --patience 2 --prune --fast_path false",
    ],
)
def test_label_balanced_results_do_not_depend_on_validation_groups(sweep, shuffle, flags):
    true_groups = sweep(flags, "true")
    shuffle("validation", "shortcut")
    shuffled = sweep(flags, "shuffled")

    assert under("label-balanced", shuffled) == under("label-balanced", true_groups)
    assert under("worst-group", shuffled) != under("worst-group", true_groups)
    assert (None in under("label-balanced", shuffled)["validation"]) == ("--prune" in flags)


def test_test_labels_change_no_selection(sweep, shuffle):
    flags = "--loss sd dfr --trials 3 --seeds 0 1 --space l1_penalty=1"
    true_labels = sweep(flags, "true")
    shuffle("test", "label")
    shuffled = sweep(flags, "shuffled")

    for rule in shuffled["rules"]:
        before, after = under(rule, true_labels), under(rule, shuffled)
        assert before.pop("test") != after.pop("test")
        assert before == after


def test_a_run_stops_once_every_rule_has_found_it_behind_the_median():
    best = BestWeights(["label-balanced", "worst-group"])
    rivals = [[0.5] * 8, [0.6] * 8, [0.7] * 8]
    pruning = Pruning(best, {"label-balanced": rivals, "worst-group": [[0.1] * 4 + [0.9] * 4] * 3})
    pruning.on_train_begin(None, None, None)
    seen = []
    for step in range(1, 6):
        control = SimpleNamespace(should_training_stop=False)
        best.observe(step, {"label-balanced": 0.55, "worst-group": 0.4}, dict)
        pruning.on_evaluate(None, SimpleNamespace(global_step=step, max_steps=8), control)
        seen.append((len(pruning.pruned), control.should_training_stop))

    assert seen == [(0, False), (1, False), (1, False), (1, False), (2, True)]
