"""Datasets that can only be iterated, and compiled models whose features are recorded."""

import random

import numpy as np
import pytest
import torch
from datasets import ClassLabel
from transformers import Trainer

from hf_margctrl import ERMTrainer, HEXTrainer, LearnedMixinTrainer, ReBiasTrainer, RUBiTrainer
from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.trainers.methods.companion import copy_of
from tests import tiny
from tests.trainers.baselines import assert_same_weights, build, trained
from tests.trainers.two_model_setup import Network, all_weights, trainer_of

TRAIN, VALIDATION = tiny.vector_dataset(48, 0.75), tiny.vector_dataset(22, 0.5, seed=1)
READ_IN_ORDER = ["erm", "sd", "sigma-damp", "sigma-stitch", "marg-log", "lff", "dfr", "rebias", "rubi"]
DRAW_ROWS = ["rwy", "rwg", "suby", "subg", "group-dro", "logit-adjustment", "jtt", "cnc", "xrm", "afr"]
CONFIGS = {"cnc": {"set_size": 2}, "xrm": {"first_stage_epochs": 2}}
COMPILED = {"torch_compile_backend": "eager"}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, examples):
        self.examples = list(examples)

    def __iter__(self):
        return iter(self.examples)

    def __len__(self):
        return len(self.examples)


class Shuffled(Stream):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(random.sample(self.examples[self.epoch :] + self.examples[: self.epoch], len(self)))


class Endless(Stream):
    def __iter__(self):
        while True:
            yield from self.examples


def scores(metrics):
    return {name: value for name, value in metrics.items() if name.endswith(("accuracy", "loss"))}


def on(form, name, folder, **options):
    biased = {"biased_model": tiny.vector_model(hidden_size=3, seed=1)} if name in ("rebias", "rubi") else {}
    data = {"train_dataset": form(TRAIN), "eval_dataset": form(VALIDATION), "group_columns": "place"}
    model = tiny.vector_model(hidden_size=0 if name in ("jtt", "xrm") else 8)
    return build(name, folder, config=CONFIGS.get(name), model=model, **data | biased | options)


@pytest.mark.parametrize("name", READ_IN_ORDER + DRAW_ROWS)
def test_34_a_stream_with_a_length_trains_and_scores_as_its_list_does(tmp_path, name):
    order = {"train_sampling_strategy": "sequential"} if name in READ_IN_ORDER else {}
    results = []
    for form in (Stream, list):
        trainer = on(form, name, tmp_path / form.__name__, arguments=order)
        trainer.train()
        results.append((trainer.model, scores(trainer.evaluate())))
    assert_same_weights(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    assert {"eval_worst_group_accuracy", "eval_train_weighted_accuracy"} <= results[0][1].keys()


def test_34_auto_and_the_methods_for_images_take_streams(tmp_path):
    auto = build("auto", tmp_path, train_dataset=Stream(TRAIN), eval_dataset=Stream(VALIDATION))
    auto.train()
    assert auto.evaluate(Stream(TRAIN))["eval_accuracy"] > 0.7
    for kind in (HEXTrainer, LearnedMixinTrainer):
        listed, streamed = (trainer_of(kind, tmp_path, train_sampling_strategy="sequential") for _ in range(2))
        streamed.train_dataset = Stream(streamed.train_dataset)
        for trainer in (listed, streamed):
            trainer.train()
        torch.testing.assert_close(all_weights(streamed), all_weights(listed))


@pytest.mark.parametrize("form", [Shuffled, Endless])
def test_34_counting_a_streams_groups_changes_nothing_in_training(tmp_path, form):
    models = []
    for kind, groups in ((Trainer, {}), (ERMTrainer, {"group_columns": "place"})):
        models.append(tiny.vector_model())
        trainer = kind(models[-1], tiny.arguments(tmp_path, num_train_epochs=2), train_dataset=form(TRAIN), **groups)
        trainer.train()
    assert_same_weights(*models, tolerance=1e-6)
    assert sum(trainer.train_sizes().values()) == len(TRAIN)


def test_34_every_use_of_an_evaluated_stream_gives_its_rows(tmp_path):
    trainer = on(Stream, "sd", tmp_path, eval_dataset={"first": Shuffled(VALIDATION), "second": Stream(TRAIN)})
    with torch.no_grad():
        logits = trainer.model(torch.tensor(VALIDATION["inputs"][:])).logits.numpy()
    right = logits.argmax(axis=1) == VALIDATION["label"][:]
    groups = np.char.add(VALIDATION["place"][:], np.array(VALIDATION["label"][:], dtype=str))
    worst = min(right[groups == group].mean() for group in set(groups))
    assert trainer.evaluate()["eval_first_worst_group_accuracy"] == pytest.approx(worst)
    for stream in (Stream(VALIDATION), Stream(VALIDATION.select(range(5))) + Stream(VALIDATION.select(range(5, 22)))):
        np.testing.assert_allclose(trainer.predict(stream).predictions, logits, atol=1e-6)
        np.testing.assert_allclose(trainer.split_predictions(stream).logits, logits, atol=1e-6)
    unlabelled = Stream(VALIDATION.select_columns("inputs"))
    np.testing.assert_allclose(trainer.predict(unlabelled).predictions, logits, atol=1e-6)


def test_34_a_chain_of_streams_without_lengths_has_none(tmp_path):
    chain = torch.utils.data.ChainDataset([TRAIN.to_iterable_dataset()] * 2)
    trainer = trained("sd", tmp_path, train_dataset=chain, eval_dataset=chain, arguments={"max_steps": 2})
    assert len(trainer.predict(chain).predictions) == 2 * len(TRAIN)
    with pytest.raises(InputError, match="with a length"):
        build("group-dro", tmp_path, train_dataset=chain, group_columns="place", arguments={"max_steps": 2})


def test_34_a_streams_groups_keep_their_names(tmp_path):
    train, validation = (data.cast_column("place", ClassLabel(names=["p0", "p1"])) for data in (TRAIN, VALIDATION))
    trainer = build("sd", tmp_path, train_dataset=train, eval_dataset=validation, group_columns="place")
    assert scores(trainer.evaluate(validation.to_iterable_dataset())) == scores(trainer.evaluate())


def test_34_a_stream_that_counting_would_use_up_is_refused(tmp_path):
    once = Stream(TRAIN)
    examples = iter(once.examples)
    once.__class__ = type("Once", (Stream,), {"__iter__": lambda _: examples})
    with pytest.raises(InputError, match="only once"):
        build("sd", tmp_path, train_dataset=once, eval_dataset=None, group_columns="place")


def test_34_persistent_workers_do_not_answer_for_another_dataset(tmp_path):
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    trainer = on(Stream, "sd", tmp_path, arguments=workers)
    trainer.evaluate()
    with torch.no_grad():
        expected = trainer.model(torch.tensor(TRAIN["inputs"][:])).logits
    np.testing.assert_allclose(trainer.logits(TRAIN), expected, atol=1e-6)


@pytest.fixture
def graphs(monkeypatch):
    """Those that are compiled during a test."""
    made, stock = [], torch.compile

    def backend(graph, inputs):
        made.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda model, **options: stock(model, backend=backend))
    torch.compiler.reset()
    yield made
    torch.compiler.reset()


def test_36_cnc_learns_the_same_when_compiled(tmp_path, graphs):
    plain, compiled = (
        on(list, "cnc", tmp_path / str(len(changes)), arguments=changes | {"num_train_epochs": 4})
        for changes in ({}, COMPILED)
    )
    plain.train()
    compiled.train()
    assert_same_weights(compiled.model, plain.model, 1e-6)
    assert len(graphs) == 2  # one for each stage, and none for each step


def test_36_two_model_methods_learn_the_same_after_another_compiled_trainer(tmp_path, graphs):
    trainer_of(ERMTrainer, tmp_path, **COMPILED).train()
    for kind in (ReBiasTrainer, RUBiTrainer, LearnedMixinTrainer, HEXTrainer):
        weights = []
        for changes in ({}, COMPILED):
            config = METHODS[kind.method_name].config(**{"pretrain_epochs": 1} if kind is LearnedMixinTrainer else {})
            trainer = trainer_of(kind, tmp_path, config, num_train_epochs=2, **changes)
            trainer.train()
            weights.append(all_weights(trainer))
        torch.testing.assert_close(*weights)
    assert len(graphs) == 2  # without features, and with them


def test_36_a_transformer_is_compiled_once_for_its_features(tmp_path, graphs):
    tokens = tiny.tokenizer()([row["text"] for row in tiny.reviews(32)], padding=True)["input_ids"]
    data = [{"input_ids": ids, "label": index % 2} for index, ids in enumerate(tokens)]
    model, precision = tiny.text_model(), {"bf16": True}
    trained("rebias", tmp_path, model=model, train_dataset=data, eval_dataset=None, arguments=COMPILED | precision)
    assert len(graphs) == 1
    assert "forward" not in vars(model.classifier)


def test_36_features_are_read_from_a_model_that_its_owner_compiled(tmp_path, graphs):
    model = Network(0)
    trainer = trainer_of(ERMTrainer, tmp_path, model=torch.compile(model), remove_unused_columns=False)
    trainer.logits(trainer.eval_dataset)
    _, features = trainer.logits_and_features(trainer.eval_dataset)
    expected = model.body(torch.stack([example["pixel_values"] for example in trainer.eval_dataset]))
    np.testing.assert_allclose(features, expected.detach(), atol=1e-6)


def test_a_copy_of_an_evaluated_model_gets_mixed_precision_of_its_own(tmp_path):
    trainer = build("sd", tmp_path, arguments={"bf16": True})
    trainer.evaluate()
    copied, seen = trainer.accelerator.prepare_model(copy_of(trainer.model)), []
    copied.classifier.register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
    copied(torch.zeros(1, 4))
    assert seen == [torch.bfloat16]
