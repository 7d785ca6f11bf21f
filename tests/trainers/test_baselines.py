"""What holds for every baseline."""

import functools

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    DataCollatorWithPadding,
    GPT2Config,
    GPT2ForSequenceClassification,
    ResNetConfig,
    ResNetForImageClassification,
)

from hf_margctrl import SDConfig
from hf_margctrl.cli import main
from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from tests import tiny
from tests.trainers.baselines import BASELINES, QUICK, StopAt, assert_same_weights, build, rows, shortcut, trained

ADAM = {"optim": "adamw_torch", "learning_rate": 0.01, "per_device_train_batch_size": 8}


def worst_group(name, folder, shares, agreement):
    options = {
        "train_dataset": shortcut(800, agreement, shares),
        "eval_dataset": shortcut(200, 0.5, seed=1),
        "config": {"jtt": {"upweight": 12}, "afr": {"refit_steps": 100, "refit_learning_rate": 0.05}}.get(name),
        "arguments": {"per_device_train_batch_size": 100, "max_steps": 40, "learning_rate": 0.3},
    }
    return trained(name, folder, **options).evaluate(shortcut(1000, 0.5, seed=2))["eval_worst_group_accuracy"]


@pytest.fixture(scope="module")
def plain_worst_group(tmp_path_factory):
    return functools.cache(functools.partial(worst_group, "erm", tmp_path_factory.mktemp("erm")))


@pytest.mark.parametrize("name", BASELINES)
def test_it_lifts_the_worst_group(tmp_path, name, plain_worst_group):
    # Balancing classes can help only where the worst group is that of a rare class.
    task = ((0.93, 0.07), 0.6) if name in ("rwy", "suby") else ((0.5, 0.5), 0.93)
    assert worst_group(name, tmp_path, *task) > plain_worst_group(*task) + 0.15


@functools.cache
def texts(n_rows, shuffled_groups=False):
    """A user's own examples and collator. Some labels are wrong, so that a first stage makes mistakes."""
    reviews, tokenizer = tiny.reviews(n_rows), tiny.tokenizer()
    topics = [review["topic"] for review in reviews]
    if shuffled_groups:
        topics = np.random.default_rng(0).permutation(topics).tolist()
    data = [
        {**tokenizer(review["text"]), "label": int((review["label"] == "pos") != (index % 7 == 0)), "topic": topic}
        for index, (review, topic) in enumerate(zip(reviews, topics, strict=True))
    ]
    return data, DataCollatorWithPadding(tokenizer)


def text_options(shuffled_groups=False, model=None):
    data, collator = texts(40, shuffled_groups=shuffled_groups)
    return {
        "model": model or tiny.text_model(dropout=0.1),
        "train_dataset": data,
        "eval_dataset": texts(20)[0],
        "data_collator": collator,
        "group_columns": "topic",
    }


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.needs != "training groups"])
def test_shuffling_the_training_groups_changes_nothing_for_a_method_that_declares_none(tmp_path, name):
    def run(shuffled):
        options = text_options(shuffled)
        if "grey_levels" in METHODS[name].hyperparameters:  # it reads images
            options = image_options(shuffled)
        torch.manual_seed(0)
        return trained(name, tmp_path / str(shuffled), arguments=ADAM, **options).model

    assert_same_weights(run(False), run(True))


def image_options(shuffled_groups):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(32, 3, 8, 8, generator=generator)
    data = [
        {"pixel_values": image, "label": row % 2, "place": row % (5 if shuffled_groups else 3) == 0}
        for row, image in enumerate(images)
    ]
    config = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    torch.manual_seed(0)
    model = ResNetForImageClassification(config)
    return {"model": model, "train_dataset": data, "eval_dataset": None, "group_columns": "place"}


@pytest.mark.parametrize("name", BASELINES)
def test_a_run_stopped_in_its_second_epoch_resumes_exactly(tmp_path, name):
    arguments = {
        **ADAM,
        "lr_scheduler_type": "linear",
        "max_steps": 9,
        "save_strategy": "steps",
        "save_steps": 7,
    }
    if name == "xrm":  # its twins need longer to find groups
        arguments |= {"max_steps": 15, "lr_scheduler_type": "constant"}
    unbroken = trained(name, tmp_path / "unbroken", arguments=arguments, **text_options())
    with pytest.raises(KeyboardInterrupt):
        trained(name, tmp_path / "broken", arguments=arguments, callbacks=[StopAt(8)], **text_options())
    # From other initial weights and into another folder: the checkpoint alone must do.
    resumed = build(name, tmp_path / "moved", arguments=arguments, **text_options(model=tiny.text_model(2, 0.1, 1)))
    resumed.train(resume_from_checkpoint=tmp_path / "broken/checkpoint-7")
    assert_same_weights(resumed.model, unbroken.model)
    assert not list((tmp_path / "moved").glob("_stage*"))


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("n_logits", "n_classes"), [(1, 2), (3, 3)])
def test_it_trains_any_head_with_a_margin_loss(tmp_path, name, n_logits, n_classes):
    shares = [1 / n_classes] * n_classes
    data = {"train_dataset": shortcut(shares=shares), "eval_dataset": shortcut(48, 0.5, shares, seed=1)}

    def logits(loss_config):
        model = tiny.vector_model(n_logits, 2 * n_classes, hidden_size=8)
        trainer = trained(name, tmp_path, model=model, loss_config=loss_config, **data)
        return trainer.logits(data["eval_dataset"])

    assert not np.allclose(logits(SDConfig(penalty=0.5)), logits(None), atol=1e-3)


@pytest.mark.parametrize("name", ["cnc", "dfr", "afr"])
def test_methods_that_read_features_work_on_a_decoder(tmp_path, name):
    torch.manual_seed(0)
    model = GPT2ForSequenceClassification(
        GPT2Config(vocab_size=15, n_embd=8, n_layer=1, n_head=1, pad_token_id=0, bos_token_id=2, eos_token_id=3)
    )
    trainer = trained(name, tmp_path, **text_options(model=model))
    logits, features = trainer.logits_and_features(trainer.eval_dataset)
    np.testing.assert_allclose(features @ model.score.weight.detach().numpy().T, logits, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in BASELINES if METHODS[name].needs != "no groups"])
def test_a_method_that_needs_groups_and_has_none_is_refused_before_training(tmp_path, name, capsys):
    plain = rows(np.zeros((8, 4)), [0, 1] * 4)
    with pytest.raises(InputError, match=r"needs group labels.*group_columns"):
        build(name, tmp_path, train_dataset=plain, eval_dataset=plain)
    flags = ["--dataset", tiny.write_csv(tmp_path / "reviews.csv", tiny.reviews()), "--loss", name]
    flags += ["--model", tiny.save_text_backbone(tmp_path / "encoder"), "--output_dir", str(tmp_path / "run")]
    assert main(["train", *flags]) == 2
    assert "--group_columns" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_other_bad_input_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="multiple of 4"):
        build("cnc", tmp_path, arguments={"per_device_train_batch_size": 6})
    with pytest.raises(InputError, match="at least two classes"):
        build("jtt", tmp_path, train_dataset=rows(np.zeros((4, 4)), [1] * 4))
    with pytest.raises(InputError, match="refit_share"):
        build("afr", tmp_path, config={"refit_share": 0.001})
    with pytest.raises(InputError, match="modules_to_save"):
        build("dfr", tmp_path, model=get_peft_model(tiny.vector_model(), LoraConfig(target_modules=["classifier"])))
    with pytest.raises(InputError, match="eval_dataset"):
        trained("afr", tmp_path, eval_dataset=None, callbacks=[StopAt(0)])
    with pytest.raises(InputError, match="fewer than 2 rows of the class 'LABEL_1'"):
        trained("dfr", tmp_path, eval_dataset=rows(np.zeros((3, 4)), [0, 0, 1], [0, 1, 0]), callbacks=[StopAt(0)])


@pytest.fixture(scope="module")
def flags_by_kind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    reviews = tiny.reviews(120)
    for review in reviews[::7]:
        review["label"] = {"pos": "neg", "neg": "pos"}[review["label"]]
    text = ["--dataset", tiny.write_csv(folder / "reviews.csv", reviews), "--group_columns", "topic"]
    images = ["--dataset", tiny.write_image_folder(folder / "squares"), "--group_columns", "ground"]
    metadata = folder / "squares/metadata.csv"
    metadata.write_text(metadata.read_text().replace("0.png,dark", "0.png,light"))  # mistakes for a first stage
    return {
        "text": [*text, "--model", tiny.save_text_backbone(folder / "encoder")],
        "images": [*images, "--model", tiny.save_image_backbone(folder / "resnet")],
    }


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        *((name, "images", "--lora") for name in ("cnc", "xrm", "dfr")),
        *((name, "text", "--freeze_backbone") for name in ("group-dro", "cnc", "afr")),
    ],
)
def test_the_command_trains_it(tmp_path, flags_by_kind, name, kind, mode):
    settings = [f"{key}={value}" for key, value in QUICK.get(name, {}).items()]
    settings += ["infer_by=clusters"] if (name, kind) == ("cnc", "text") else []
    # Twins that have learnt nothing find no groups.
    settings += ["first_stage_learning_rate=0.01"] if name == "xrm" else []
    flags = ["--loss", name, mode, "--max_steps", 12 if name == "xrm" else 2, "--per_device_train_batch_size", 8]
    results = tiny.train(tmp_path, *flags_by_kind[kind], *flags, *(["--hp", *settings] if settings else []))
    assert results["method"] == name
    assert (results["group_labels"]["training"] is None) == (METHODS[name].needs == "no groups")
    assert not list(tmp_path.glob("_stage*"))
