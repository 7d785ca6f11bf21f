"""`AutoTrainer` and `--loss auto`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import EarlyStoppingCallback, TrainerCallback

from hf_margctrl import SDConfig, SigmaDampConfig
from hf_margctrl.cli import main
from hf_margctrl.errors import InputError
from hf_margctrl.methods.auto import parse_budget
from hf_margctrl.models.vector import VectorClassifier, VectorConfig
from tests import tiny
from tests.auto.features import draw
from tests.trainers.baselines import StopAt, assert_same_weights, build, linear_model, rows, trained

FITTING = {"learning_rate": 0.02, "max_steps": 120, "per_device_train_batch_size": 128, "optim": "adamw_torch"}


def options(n_logits=2, hidden_size=0, n_rows=2000, groups=False, **drawn):
    torch.manual_seed(0)
    features, labels, places = draw(n_rows // 2, seed=1, **drawn)
    return {
        "model": VectorClassifier(VectorConfig(24, hidden_size, num_labels=n_logits)),
        "train_dataset": rows(*draw(n_rows, **drawn)[:2]),
        "eval_dataset": rows(features, labels, places if groups else None),
    }


@pytest.mark.parametrize("n_logits", [1, 2])
def test_it_removes_a_shortcut_with_no_groups_and_biased_validation(tmp_path, n_logits):
    trainer = trained("auto", tmp_path, config={"rounds": 8}, **options(n_logits))
    features, labels, places = draw(4000, agreement=0.5, seed=2)
    verdict = trainer.verdict(rows(features, labels, places))
    # The label's own inputs allow Phi(2.2 / sqrt 2) = 94% in every group.
    assert verdict["chosen"]["worst_group_accuracy"] > 0.89 > 0.78 > verdict["erm"]["worst_group_accuracy"]
    assert (verdict["outcome"], verdict["groups"]) == ("better", "given")
    assert trainer.evaluate(rows(features, labels, places))["eval_accuracy"] == verdict["chosen"]["accuracy"]
    blind = trainer.verdict(rows(features, labels))
    assert blind["groups"] == "model-labelled" and "model-labelled" in blind["text"]
    assert blind["difference"]["value"] == pytest.approx(verdict["difference"]["value"], abs=0.02)
    unusual = [int(row) for shown in blind["examples"] if "unusual" in shown["group"] for row in shown["row_ids"]]
    assert len(unusual) == 12 and (labels != places)[unusual].all()
    assert "flatters" in trainer.verdict()["text"]


def test_without_a_shortcut_it_keeps_erm_and_says_so(tmp_path):
    trainer = trained("auto", tmp_path, config={"rounds": 8}, **options(agreement=0.5))
    verdict = trainer.verdict(rows(*draw(2000, agreement=0.5, seed=2)[:2]))
    assert verdict["outcome"] == "erm" and verdict["text"].startswith("ERM was best")
    assert verdict["chosen"]["label_balanced_accuracy"] > 0.92


@pytest.mark.parametrize("rounds", [1, 3, 10])
def test_erm_gets_at_least_as_many_trials_as_the_other_candidates(tmp_path, rounds):
    candidates = trained("auto", tmp_path, config={"rounds": rounds}, **options(n_rows=400)).describe_run()["auto"]
    n_erm = sum(candidate["erm"] for candidate in candidates["candidates"])
    assert 1 <= len(candidates["candidates"]) - n_erm <= n_erm <= rounds


def test_a_time_budget_ends_the_rounds(tmp_path):
    trainer = trained("auto", tmp_path, config={"minutes": 1e-6}, **options(hidden_size=8, n_rows=200))
    assert sum(candidate["erm"] for candidate in trainer.describe_run()["auto"]["candidates"]) == 1


def test_validation_groups_are_used_only_under_the_worst_group_rule(tmp_path):
    def run(groups, select):
        return trained("auto", tmp_path, config={"rounds": 2}, select=select, **options(n_rows=600, groups=groups))

    assert_same_weights(run(True, "label-balanced").model, run(False, None).model)
    described = run(True, None).describe_run()
    assert "validation groups" in described["auto"]["reason"]
    assert described["group_labels"] == {"training": None, "selection": "label x place"}


class CountsSteps(TrainerCallback):
    steps = 0

    def on_step_end(self, args, state, control, **kwargs):
        self.steps += 1


def test_a_whole_model_is_fixed_and_a_stopped_run_repeats_no_finished_trial(tmp_path):
    def trainer(folder, callback):
        return build("auto", tmp_path / folder, arguments=FITTING, callbacks=[callback], **options(hidden_size=64))

    (unbroken := trainer("unbroken", counter := CountsSteps())).train()
    assert counter.steps == 240
    verdict = unbroken.verdict(rows(*draw(4000, agreement=0.5, seed=2)))
    assert verdict["outcome"] == "better" and verdict["difference"]["value"] > 0.1

    class StopInSecondTrial(CountsSteps):
        def on_step_begin(self, args, state, control, **kwargs):
            if self.steps >= 120:
                StopAt(5).on_step_begin(args, state, control)

    with pytest.raises(KeyboardInterrupt):
        trainer("stopped", StopInSecondTrial()).train()
    (resumed := trainer("stopped", counter := CountsSteps())).train(resume_from_checkpoint=True)
    assert counter.steps == 120
    assert_same_weights(resumed.model, unbroken.model)


@pytest.mark.parametrize("mode", [[], ["--lora"], ["--freeze_backbone"]], ids=["full", "lora", "frozen"])
def test_the_command_saves_the_model_that_it_scored(tmp_path, mode, capsys):
    backbone, out = tiny.save_text_backbone(tmp_path / "encoder"), tmp_path / "out"
    data = ["--dataset", str(tiny.write_csv(tmp_path / "reviews.csv", tiny.reviews(200)))]
    flags = ["--model", backbone, *mode, "--loss", "auto", "--budget", "1", "--max_steps", "4"]
    assert main(["train", *data, *flags, "--output_dir", str(out)]) == 0
    results = json.loads((out / "results.json").read_bytes())
    assert results["verdict"]["text"] in capsys.readouterr().out
    assert results["auto"]["reason"] in (out / "report.html").read_text(encoding="utf-8")
    assert not list(out.glob("_stage*"))
    assert main(["audit", *data, "--model", str(out), "--split", "all", "--output_dir", str(tmp_path / "audit")]) == 0
    ours, audited = (
        pd.read_parquet(one / "predictions.parquet").set_index("row_id") for one in (out, tmp_path / "audit")
    )
    ours = ours.query("split == 'test'")
    np.testing.assert_allclose(np.stack(ours["logits"]), np.stack(audited["logits"][ours.index]), atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("train --loss sd --budget 3", "belongs to --loss auto"),
        ("train --loss auto --budget soon", "such as 90s"),
        ("train --loss auto --budget 0", "such as 3"),
        ("train --loss auto --select last", "Leave that out"),
        ("train --method auto --loss sd", "alone"),
        ("sweep --loss erm auto", "train --loss auto"),
    ],
)
def test_what_cannot_work_is_refused(arguments, cure, capsys):
    assert main(arguments.split()) == 2
    assert cure in capsys.readouterr().err


def test_budgets():
    assert [parse_budget(text) for text in ("3", "90s", "1.5h")] == [{"rounds": 3}, {"minutes": 1.5}, {"minutes": 90}]


@pytest.mark.parametrize("loss_config", [SDConfig(target_margin=2.0), SigmaDampConfig()], ids=["sd", "sigma-damp"])
def test_a_margin_loss_with_logit_adjustment_gives_no_weight_to_the_attribute(loss_config, tmp_path):
    labels, is_usual = np.tile([0, 1], 5000), np.tile([False] * 2 + [True] * 18, 500)
    places = np.where(is_usual, labels, 1 - labels)
    train = rows(2.0 * places[:, None] - 1, labels, places.astype(str))
    data = {"train_dataset": train, "eval_dataset": None}
    trainer = build("logit-adjustment", tmp_path, model=linear_model([0.0]), loss_config=loss_config, **data)
    trainer.before_training(resuming=False)
    trainer.compute_loss(trainer.model, train.__getitems__(list(range(20)))).backward()
    assert max(weight.grad.abs().max() for weight in trainer.model.parameters()) < 0.002


def test_the_logit_adjusted_loss(tmp_path):
    # Class 1 is 90% of place a and half of place b.
    labels, places = np.tile([0] + [1] * 9 + [0, 1] * 5, 500), np.tile(["a"] * 10 + ["b"] * 10, 500)
    data = {"train_dataset": rows(np.ones((10_000, 1)), labels, places), "eval_dataset": None}
    batch = data["train_dataset"].__getitems__([0, 11])
    expected = (np.log1p(9 * np.e) + np.log1p(1 / np.e)) / 2
    for loss_config, penalty in ((None, 0), (SDConfig(penalty=0.25), 0.25)):
        trainer = build("logit-adjustment", tmp_path, model=linear_model([1.0]), loss_config=loss_config, **data)
        trainer.before_training(resuming=False)
        assert trainer.compute_loss(trainer.model, batch).item() == pytest.approx(expected + penalty, abs=1e-3)
    with pytest.raises(InputError, match="balance to none"):
        build("logit-adjustment", tmp_path, balance="class")


@pytest.mark.parametrize("hidden_size", [0, 4])
@pytest.mark.parametrize(
    "data",
    [
        rows(np.ones((60, 3)), [0, 1] * 30),
        rows(np.eye(3)[[0, 1] * 30], [0, 1] * 30),
        rows(np.arange(12).reshape(4, 3), [0, 0, 0, 1]),
    ],
    ids=["constant features", "a class without rows", "four rows"],
)
def test_degenerate_data_still_gets_a_verdict(tmp_path, data, hidden_size):
    model = VectorClassifier(VectorConfig(3, hidden_size, num_labels=3))
    setup = {"model": model, "train_dataset": data, "eval_dataset": data, "arguments": {"max_steps": 2}}
    verdict = trained("auto", tmp_path, config={"rounds": 2}, **setup).verdict(data)
    assert verdict["chosen"]["label_balanced_accuracy"] >= verdict["erm"]["label_balanced_accuracy"]
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_it_takes_what_a_trainer_script_has(tmp_path):
    data = [{**tiny.tokenizer()(row["text"]), "label": int(row["label"] == "pos")} for row in tiny.reviews(60)]
    arguments = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    setup = {
        "model": tiny.text_model(),
        "train_dataset": data,
        "eval_dataset": data,
        "processing_class": tiny.tokenizer(),
    }
    setup |= {"callbacks": [EarlyStoppingCallback()], "compute_metrics": lambda output: {"rows": len(output.label_ids)}}
    trainer = trained("auto", tmp_path, arguments=arguments | {"num_train_epochs": 2}, **setup)
    metrics = trainer.evaluate()
    assert metrics["eval_rows"] == 60 and metrics["eval_accuracy"] == trainer.verdict(data)["chosen"]["accuracy"]
    trainer.create_model_card()
    assert trainer.describe_run()["auto"]["reason"] in (tmp_path / "README.md").read_text(encoding="utf-8")
