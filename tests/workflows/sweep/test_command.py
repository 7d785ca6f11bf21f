import json
import shlex
import statistics

import pytest

from hf_margctrl.cli import main
from hf_margctrl.metrics.groups import SELECTION_METRICS
from tests import tiny


def parameters(results, method):
    return [trial["parameters"] for trial in results["trials"] if trial["method"] == method]


def assert_commands_give_the_winners(results, folder):
    for method in results["methods"]:
        for rule, winner in method["winners"].items():
            retrained = tiny.train(folder / f"{method['method']}-{rule}", *shlex.split(winner["command"])[2:])
            assert retrained["selection"]["value"] == winner["validation"]
            assert retrained["selection"]["step"] == winner["runs"][0]["step"]
            for key in ("accuracy", *SELECTION_METRICS.values()):
                assert retrained["splits"]["test"][key] == winner["runs"][0]["reported"][key]


def test_methods_get_equal_budgets_and_winners_are_repeated(sweep):
    results = sweep("--loss erm sd --trials 5 --seeds 4 5 6")

    erm, sd = (parameters(results, method) for method in ("erm", "sd"))
    assert len({str(trial) for trial in erm}) == len(sd) == 5
    assert [trial["learning_rate"] for trial in erm] == [trial["learning_rate"] for trial in sd]
    assert {trial["seed"] for trial in results["trials"]} == {4}
    assert results["rules"] == ["worst-group", "label-balanced"]
    for method in results["methods"]:
        for rule, winner in method["winners"].items():
            scores = [trial["validation"][rule] for trial in results["trials"] if trial["method"] == method["method"]]
            assert winner["trial"] == scores.index(max(scores))
            assert [run["seed"] for run in winner["runs"]] == [4, 5, 6]
            tested = [run["reported"]["accuracy"] for run in winner["runs"]]
            assert winner["mean"]["accuracy"] == pytest.approx(sum(tested) / 3)
            assert winner["std"]["accuracy"] == pytest.approx(statistics.stdev(tested))


def test_each_winners_command_trains_it_again(sweep, tmp_path):
    results = sweep("--loss dfr+sd group-dro --trials 2 --seeds 1 --patience 2 --space dfr+sd:target_margin=0/2")
    assert [trial["batched"] for trial in results["trials"]] == [True, True, False, False]
    assert_commands_give_the_winners(results, tmp_path)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_tuned_scores_and_margins_are_those_of_the_winners_own_run(sweep, tmp_path, model):
    results = sweep(f"--loss erm --trials 1 --seeds 1 --tune_threshold --model {model}")
    for rule, winner in results["methods"][0]["winners"].items():
        flags = shlex.split(winner["command"])[2:]
        tuned = tiny.train(tmp_path / f"tuned-{rule}", *flags, "--tune_threshold")["splits"]["test"]
        assert winner["mean"]["tuned_worst_group_accuracy"] == tuned["worst_group_accuracy"]
        assert winner["mean"]["tuned_accuracy"] == tuned["accuracy"]
    plain = tiny.train(tmp_path / "plain", *flags)
    # The test split reverses the shortcut, so its small groups are the large ones of training.
    by_size = sorted(plain["splits"]["test"]["groups"], key=lambda group: group["n"])
    for key, groups in (("shortcut_margin", by_size[:2]), ("leftover_margin", by_size[2:])):
        calibrated = statistics.fmean(group["margin"] for group in groups)
        assert winner["mean"][key] == pytest.approx(calibrated * plain["calibration"]["temperature"], rel=1e-3)
    assert "tuned_accuracy_mean" in (tmp_path / "sweep/table.csv").read_text()
    assert "tuned (by worst-group)" in (tmp_path / "sweep/table.md").read_text()


def test_a_frozen_backbone_under_biased_validation(sweep, tmp_path, text_flags):
    task = [*text_flags, "--freeze_backbone", "--max_steps", "6", "--eval_steps", "3", "--validation_from_train", "0.3"]
    results = sweep("--loss jtt --trials 2 --seeds 0 --select label-balanced --learning_rate 1e-3", task=task)

    assert all(trial["batched"] and "learning_rate" not in trial["parameters"] for trial in results["trials"])
    assert "30% of the training split" in (tmp_path / "sweep/table.md").read_text(encoding="utf-8")
    assert_commands_give_the_winners(results, tmp_path)


def test_fine_tuning_with_lora(sweep, tmp_path, text_flags):
    task = [*text_flags, "--lora", "--max_steps", "2", "--eval_steps", "1"]
    results = sweep("--loss sd --trials 2 --seeds 0 --select worst-class", task=task)
    assert_commands_give_the_winners(results, tmp_path)


def test_a_grid_from_a_config_file_reported_by_learning_rate(sweep, tmp_path):
    (tmp_path / "grid.yaml").write_text(
        "loss: [erm, sd]\nsearch: grid\nseeds: [0, 1]\nsearch_every_seed: true\nreport_by: [learning_rate]\n"
        "space:\n  sd:learning_rate: [0.1]\n  learning_rate: [1e-2, 1e-3]\n  weight_decay: [0, 0.5]\n"
        "  target_margin: [0/1]\n  jtt:upweight: [2]\n  amplification: [0.5]\n"
    )
    results = sweep(f"--config {tmp_path / 'grid.yaml'}")

    grid = [(trial["learning_rate"], trial["weight_decay"]) for trial in parameters(results, "erm")[::2]]
    assert grid == [(0.01, 0), (0.01, 0.5), (0.001, 0), (0.001, 0.5)]
    assert parameters(results, "sd")[0] == {
        "learning_rate": 0.1,
        "weight_decay": 0,
        "penalty": 0.1,
        "target_margin": [0, 1],
    }
    large, small = results["methods"][0]["report_by"]
    assert (large["values"], small["values"]) == ({"learning_rate": 0.01}, {"learning_rate": 0.001})
    scores = [trial["validation"]["label-balanced"] for trial in results["trials"][4:8]]
    best = max(sum(scores[:2]), sum(scores[2:])) / 2
    assert small["winners"]["label-balanced"]["validation"] == pytest.approx(best)


def test_ranges_keep_their_bounds_and_type(sweep):
    results = sweep("--loss erm --trials 6 --seeds 0 --space weight_decay=0..0.5 max_steps=3..9 balance=none,class")
    drawn = parameters(results, "erm")
    assert all(0 <= own["weight_decay"] <= 0.5 and own["max_steps"] in range(3, 10) for own in drawn)
    assert {own["balance"] for own in drawn} == {"none", "class"}


@pytest.mark.parametrize("fast_path", ["true", "false"])
def test_failing_trials_are_recorded_and_the_sweep_goes_on(sweep, tmp_path, fast_path):
    space = "sd:learning_rate=1e30,0.01 weight_decay=0 target_margin=0 cnc:per_device_train_batch_size=30"
    results = sweep(f"--loss sd cnc --trials 2 --seeds 0 --fast_path {fast_path} --space {space}")

    assert [trial["state"] for trial in results["trials"]] == ["failed", "complete", "failed", "failed"]
    assert "diverged" in results["trials"][0]["error"]
    assert results["methods"][0]["winners"]["worst-group"]["trial"] == 1
    assert results["methods"][1]["winners"] == {"worst-group": None, "label-balanced": None}
    assert "CnC: 2 of 2 runs failed" in (tmp_path / "sweep/table.md").read_text(encoding="utf-8")


def test_all_leaves_out_what_the_data_does_not_allow(sweep):
    results = sweep("--loss all --trials 1 --seeds 0 --group_columns none --max_steps 2")
    methods = {method["method"] for method in results["methods"]}
    assert {"erm", "jtt", "dfr"} <= methods
    assert not {"group-dro", "rwg", "subg"} & methods
    assert results["rules"] == ["label-balanced"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss erm group-dro --group_columns none", "GroupDRO needs group labels"),
        ("--select worst-group --group_columns none", "--select worst-group needs group labels"),
        ("--loss sdd", "Did you mean 'sd'"),
        ("--loss sd+jtt", "as in dfr+sd"),
        ("--search grid --trials 3", "Leave out --trials"),
        ("--seeds 1 1", "different numbers"),
        ("--seed 1", "Use --seeds"),
        ("--push_to_hub", "keeps no model"),
        ("--hp penalty=1", "Use --space"),
        ("--space learning_rte=1", "Did you mean 'learning_rate'"),
        ("--space jt:upweight=2", "Did you mean 'jtt'"),
        ("--space learning_rate", "write name=1,2"),
        ("--space learning_rate=1e-3..1e-5", "the smaller first"),
        ("--space learning_rate=0..1", "above 0"),
        ("--space weight_decay=0,nan", "finite"),
        ("--space learning_rate=0.1..1 --search grid", "a grid needs listed values"),
        ("--space penalty=1,-1", "at least 0"),
        ("--space target_margin=1/2/3", "there are 2 classes"),
        ("--space balance=classes", "Did you mean 'class'"),
        ("--report_by momentum", "setting in --report_by"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, small_task, capsys, flags, message):
    assert main(["sweep", *small_task, "--output_dir", str(tmp_path / "sweep"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


def test_a_folder_is_not_taken_from_other_results(sweep, tmp_path, small_task, capsys):
    sweep("--loss erm --trials 1 --seeds 0")
    other = ["sweep", *small_task, "--loss", "erm", "--trials", "1", "--split_seed", "1", "--output_dir"]
    assert main([*other, str(tmp_path / "sweep")]) == 2
    assert "differs in: data, split_seed" in capsys.readouterr().err
    assert main([*other, str(tmp_path / "sweep"), "--overwrite_output_dir"]) == 0

    (tmp_path / "sweep/results.json").write_text(json.dumps({"format_version": 1, "kind": "train"}))
    assert main([*other, str(tmp_path / "sweep")]) == 2
    assert "holds a finished run" in capsys.readouterr().err
