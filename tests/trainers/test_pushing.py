"""`trainer.push_to_hub()` and checkpoint pushes, against the stand-in."""

import json

import pytest
import torch
from datasets import ClassLabel, Dataset
from huggingface_hub import ModelCard, snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification

from hf_margctrl import SDTrainer, load_model
from hf_margctrl.cli import main
from hf_margctrl.errors import InputError
from hf_margctrl.trainers.support.checkpoints import is_whole
from tests import tiny
from tests.hub_stand_in import READ_TOKEN, USER, WRITE_TOKEN

REPO = f"{USER}/run"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/patients.csv").write_text("private")
    (tmp_path / "run/report.html").write_text("private")
    return tmp_path / "run"


def make_trainer(folder, **arguments):
    return SDTrainer(
        model=tiny.vector_model(),
        args=tiny.arguments(folder, **{"max_steps": 4, "save_steps": 2, "hub_token": WRITE_TOKEN} | arguments),
        train_dataset=tiny.vector_dataset(),
        eval_dataset=tiny.vector_dataset(seed=1),
        group_columns=["place"],
    )


def test_a_push_has_the_model_and_a_card_with_the_trainers_own_scores(hub, folder):
    trainer = make_trainer(folder)
    trainer.train()
    trainer.push_to_hub(license="mit", tags="birds", dataset_tags="someone/birds")
    files = hub.repo(REPO).files
    assert set(files) == {"config.json", "model.safetensors", "README.md", "results.json"}
    assert torch.equal(load_model(REPO).classifier.weight, trainer.model.classifier.weight)
    card = ModelCard(files["README.md"].decode()).data
    assert (card.license, card.datasets, "birds" in card.tags) == ("mit", ["someone/birds"], True)
    scores, evaluated = {score.metric_type: score.metric_value for score in card.eval_results}, trainer.evaluate()
    assert scores == {key: evaluated[f"eval_{key}"] for key in {*scores, "worst_group_accuracy", "accuracy"}}


def test_a_card_is_written_with_no_hub_no_evaluation_data_and_a_plain_module(hub, folder):
    class Plain(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs)

    SDTrainer(model=Plain(4, 2), args=tiny.arguments(folder), train_dataset=tiny.vector_dataset()).create_model_card()
    card = ModelCard.load(folder / "README.md")
    assert "has not been evaluated" in card.text and "None" not in card.content
    assert not hub.requests


def test_an_adapter_of_a_plain_module_is_saved(folder):
    model = get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 2)), LoraConfig(r=1, target_modules=["0"]))
    SDTrainer(model=model, args=tiny.arguments(folder)).save_model()
    assert (folder / "adapter_model.safetensors").exists()


def test_a_token_that_cannot_write_is_refused_on_construction(hub, folder):
    hub.add(REPO, {})
    with pytest.raises(InputError, match="may not write"):
        make_trainer(folder, push_to_hub=True, hub_token=READ_TOKEN)


@pytest.mark.parametrize(
    ("strategy", "places"),
    [
        ("end", set()),
        ("every_save", {""}),
        ("checkpoint", {"", "last-checkpoint"}),
        ("all_checkpoints", {"", "checkpoint-2", "checkpoint-4"}),
    ],
)
def test_checkpoints_go_on_the_way_without_stray_files_or_the_token(hub, folder, strategy, places):
    arguments = {"save_strategy": "steps", "save_total_limit": 1, "hub_always_push": True}
    trainer = make_trainer(folder, push_to_hub=True, hub_strategy=strategy, **arguments)
    trainer.train()
    files = hub.repo(REPO).files
    assert {name.rpartition("/")[0] for name in files} == places
    assert {name for name in files if "/" not in name} <= {"config.json", "model.safetensors"}
    trainer.save_model()  # with push_to_hub, this pushes too
    assert "README.md" in hub.repo(REPO).files
    on_disk = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert not any(WRITE_TOKEN.encode() in content for content in [*on_disk, *hub.repo(REPO).files.values()])
    assert trainer.args.hub_token == WRITE_TOKEN and not list(folder.glob(".*"))


def test_a_pushed_checkpoint_resumes_elsewhere(hub, folder, tmp_path):
    arguments = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "save_strategy": "steps"}
    unbroken = make_trainer(folder, **arguments)
    unbroken.train()
    snapshot_download(REPO, local_dir=tmp_path / "copy")
    assert is_whole(tmp_path / "copy/checkpoint-2")
    resumed = make_trainer(tmp_path / "other")
    resumed.train(resume_from_checkpoint=str(tmp_path / "copy/checkpoint-2"))
    assert torch.equal(resumed.model.classifier.weight, unbroken.model.classifier.weight)


def test_a_failing_hub_stops_neither_training_nor_a_later_push(hub, logged_in, folder, caplog):
    hub.fail(500, "/commit/")
    trainer = make_trainer(folder, push_to_hub=True, save_strategy="steps")
    assert trainer.train().global_step == 4
    assert "was not uploaded, and training goes on" in caplog.text
    with pytest.raises(InputError, match="Nothing is lost"):
        trainer.push_to_hub()
    hub.faults.clear()
    assert main(["push", str(folder)]) == 0
    assert torch.equal(load_model(REPO).classifier.weight, trainer.model.classifier.weight)


def test_a_private_push_that_never_reached_the_hub_is_retried_as_private(hub, logged_in, folder):
    hub.fail("drop", on="/repos/create")
    with pytest.raises(InputError, match="connection"):
        make_trainer(folder).push_to_hub(private=True)
    hub.faults.clear()
    assert main(["push", str(folder)]) == 0
    assert hub.repo(REPO).private


def test_an_adapter_is_pushed_in_the_background_with_its_label_names(hub, folder, tmp_path):
    tiny.save_text_backbone(tmp_path / "base")
    hub.add("someone/base", tmp_path / "base")
    base = AutoModelForSequenceClassification.from_pretrained("someone/base", id2label={0: "neg", 1: "pos"})
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", target_modules=["q_lin"]))
    rows = Dataset.from_list(tiny.reviews(16)).cast_column("label", ClassLabel(names=["neg", "pos"]))
    tokenizer = tiny.tokenizer()
    rows = rows.map(lambda row: tokenizer(row["text"], return_token_type_ids=False))
    arguments = tiny.arguments(folder, hub_token=WRITE_TOKEN)
    trainer = SDTrainer(model=model, args=arguments, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.push_to_hub(blocking=False).result()
    card = ModelCard.load(REPO).data
    assert (card.library_name, card.base_model) == ("peft", "someone/base")
    assert json.loads(hub.repo(REPO).files["results.json"])["model"]["mode"] == "adapter"
    loaded, inputs = load_model(REPO), torch.tensor([rows[0]["input_ids"]])
    assert loaded.config.id2label == {0: "neg", 1: "pos"}
    torch.testing.assert_close(loaded(inputs).logits, trainer.model.eval()(inputs).logits)
