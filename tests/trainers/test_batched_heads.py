import functools

import numpy as np
import pytest
import torch

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.choice import choose
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.trainers.batched import Head, can_batch, has_plain_loop, train_together
from tests import tiny
from tests.trainers.baselines import QUICK

RULES = ["label-balanced", "worst-class", "worst-group"]
COUPLED_ADAM, MOMENTUM = (torch.optim.Adam, {}), (torch.optim.SGD, {"momentum": 0.9})


@functools.cache
def rows(n_rows, n_classes, seed):
    data = tiny.vector_dataset(n_rows, n_classes=n_classes, seed=seed)[:]
    attributes = Attributes.from_columns({"place": data["place"]})
    return Rows(VectorInputs(np.array(data["inputs"])), np.arange(n_rows), np.array(data["label"]), attributes)


class Maker:
    def __init__(self, folder, n_logits=2):
        self.folder, self.n_logits = folder, n_logits
        self.train, self.validation = (rows(n_rows, max(n_logits, 2), n_rows) for n_rows in (100, 90))

    def __call__(self, loss="erm", method=None, hp=None, optimiser=None, patience=None, balance="none", **changes):
        choice = choose(loss, method)
        defaults = {"num_train_epochs": 2.5, "per_device_train_batch_size": 32, "per_device_eval_batch_size": 128}
        arguments = tiny.arguments(self.folder, **(defaults | {"eval_strategy": "steps", "eval_steps": 0.3} | changes))
        trainer = choice.method.trainer_class()(
            model=tiny.vector_model(self.n_logits),
            args=arguments,
            train_dataset=self.train,
            eval_dataset=self.validation,
            optimizer_cls_and_kwargs=optimiser and (optimiser[0], optimiser[1] | {"lr": arguments.learning_rate}),
            balance=balance,
            **choice.configs(QUICK.get(choice.method.name, {}) | (hp or {})),
        )
        trainer.keep_best_weights(RULES, patience)
        return trainer


def together(trainers):
    for trainer in trainers:
        assert can_batch(trainer)
        trainer.before_training(resuming=False)
    heads = [Head(trainer) for trainer in trainers]
    return heads, list(train_together(heads))


def assert_equal_to_their_trainers(make, settings):
    heads, cohorts = together([make(**own) for own in settings])
    for own, head in zip(settings, heads, strict=True):
        alone = make(**own)
        alone.train()
        head.trainer.after_training()
        torch.testing.assert_close(head.trainer.model.state_dict(), alone.model.state_dict(), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(head.best.best, alone.checkpointed["best"].best, atol=1e-4, rtol=1e-4)
        assert head.trainer.state.global_step == alone.state.global_step
    return cohorts


@pytest.mark.parametrize("n_logits", [1, 2, 3])
def test_different_losses_rates_and_decays_train_as_one(tmp_path, n_logits):
    by_class = [1.0, 2.0, 3.0][: max(n_logits, 2)]
    settings = [
        {"loss": "sd", "hp": {"target_margin": by_class}, "weight_decay": 0.3},
        {"loss": "erm", "learning_rate": 0.03, "max_grad_norm": 0.05},
        {"loss": "sigma-damp", "hp": {"class_scale": by_class}, "lr_scheduler_type": "cosine", "warmup_steps": 0.2},
        {"loss": "sd", "hp": {"penalty": 0.5}, "patience": 1},
        {"loss": "sigma-damp", "hp": {"temperature": 2.0}},
    ]
    cohorts = assert_equal_to_their_trainers(
        Maker(tmp_path, n_logits), [own | {"optimiser": MOMENTUM} for own in settings]
    )
    assert len(cohorts) == 1


def test_optimisers_and_schedules_of_evaluation(tmp_path):
    settings = [
        {"optimiser": COUPLED_ADAM, "weight_decay": 0.5},
        {"optimiser": COUPLED_ADAM, "learning_rate": 0.01, "eval_strategy": "epoch"},
        {"optim": "adamw_torch_fused", "weight_decay": 0.5, "adam_beta1": 0.5},
        {"optim": "adamw_torch", "weight_decay": 0.5, "lr_scheduler_type": "linear", "max_steps": 7, "seed": 3},
        {"balance": "group", "eval_strategy": "no", "per_device_train_batch_size": 256},
    ]
    assert_equal_to_their_trainers(Maker(tmp_path), settings)


def test_every_method_with_a_plain_loop(tmp_path):
    plain = [name for name, method in METHODS.items() if has_plain_loop(method.trainer_class()) and name != "biased"]
    assert {"erm", "sd", "rwg", "suby", "jtt", "dfr", "afr"} <= set(plain)
    assert not {"group-dro", "cnc", "lff", "xrm", "rebias"} & set(plain)
    settings = [{"loss": name} for name in plain] + [{"method": "rwg", "loss": "sd"}]
    assert_equal_to_their_trainers(Maker(tmp_path), settings)


def test_a_diverging_head_leaves_the_others_alone(tmp_path):
    make = Maker(tmp_path)
    (diverged, healthy), _ = together([make("sd", learning_rate=1e30), make("sd")])
    (alone,), _ = together([make("sd")])

    assert "diverged" in str(diverged.error)
    assert healthy.error is None
    torch.testing.assert_close(healthy.layer.weight, alone.layer.weight)


@pytest.mark.parametrize(
    "change",
    [
        {"gradient_accumulation_steps": 2},
        {"label_smoothing_factor": 0.1},
        {"optim": "adafactor"},
        {"lr_scheduler_type": "reduce_lr_on_plateau"},
    ],
)
def test_what_cannot_be_repeated_exactly_is_not_batched(tmp_path, change):
    assert not can_batch(Maker(tmp_path)(**change))
