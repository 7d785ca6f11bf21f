"""What reaches TensorBoard, read back with its own reader."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hf_margctrl as mc
from hf_margctrl.cli import main
from tests import tiny


def events(folder):
    """Every scalar and text of the one run under `folder`."""
    (run,) = {path.parent for path in Path(folder).rglob("events.*")}
    read = EventAccumulator(str(run)).Reload()
    texts = {
        tag.split("/text_")[0]: read.Tensors(tag)[-1].tensor_proto.string_val[0].decode()
        for tag in read.Tags()["tensors"]
    }
    return texts | {tag: [one.value for one in read.Scalars(tag)] for tag in read.Tags()["scalars"]}


def test_a_function_without_a_folder_sends_its_groups_and_its_report():
    flags = {"group_columns": "place", "max_steps": 4, "eval_steps": 2, "report_to": "tensorboard"}
    scores = mc.train(tiny.vector_dataset(200), **flags).splits["test"]
    sent = events("runs")
    assert len(sent["eval/group_accuracy/cat place_p0"]) == 2
    assert sent["test/worst_group_accuracy"] == pytest.approx([scores.worst_group_accuracy])
    assert sent["test/equalised_odds"] == pytest.approx([scores.rates.gaps["equalised_odds"].value])
    assert "cat, place=p1" in sent["test/report"] and "false positives" in sent["test/report"]


def test_the_auto_trainer_logs_its_trials_by_name_and_its_verdict():
    args = tiny.arguments("run", report_to="tensorboard", logging_steps=4, eval_strategy="epoch")
    data = {"train_dataset": tiny.vector_dataset(), "eval_dataset": tiny.vector_dataset(seed=1)}
    trainer = mc.AutoTrainer(model=tiny.vector_model(hidden_size=4), args=args, **data)
    trainer.train()
    verdict, sent, history = trainer.verdict(), events("."), trainer.state.log_history
    assert sent["train/ERM/loss"] == pytest.approx(
        [own["loss"] for own in history if own.get("trial") == "ERM" and "loss" in own]
    )
    assert [own["trial"] for own in history if own.get("chosen")] == [trainer.describe_run()["auto"]["chosen"]]
    assert verdict.text[:20] in sent["test/verdict"] and any("eval/ERM/group_accuracy" in tag for tag in sent)


def test_an_audit_sends_its_scores_and_a_wrong_tracker_is_refused(capsys):
    tiny.write_csv(Path("rows.csv"), [row | {"prediction": "pos"} for row in tiny.reviews()])
    flags = ["audit", "--predictions", "rows.csv", "--group_columns", "topic", "--report_to"]
    assert main([*flags, "tensorboard"]) == 0
    assert events("runs/audit")["test/by_group/false_positive_rate/topic_film"] == [1]
    assert main([*flags, "tensorbored"]) == 2
    assert "--report_to" in capsys.readouterr().err
