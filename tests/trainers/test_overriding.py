"""The ways in which a user's subclass changes a method."""

import pytest
import torch
import torch.nn.functional as F
from transformers import Trainer

import hf_margctrl as mc
from hf_margctrl import AFRConfig, AFRTrainer, GroupDROTrainer, SDTrainer
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.batched import has_plain_loop
from tests import tiny
from tests.trainers.baselines import assert_same_weights, shortcut


def trained(trainer_class, folder, learning_rate=0.1, **options):
    arguments = tiny.arguments(folder, learning_rate=learning_rate, per_device_train_batch_size=16)
    data = {"train_dataset": shortcut(32), "eval_dataset": shortcut(16, 0.5, seed=1)}
    trainer = trainer_class(model=tiny.vector_model(), args=arguments, **data, **options)
    trainer.train()
    return trainer


@pytest.mark.parametrize(
    ("trainer_class", "formula"),
    [
        (mc.SDTrainer, lambda m: F.softplus(-m) + 0.1 * m**2),
        (mc.SigmaDampTrainer, lambda m: F.softplus(-m * (1 - torch.sigmoid(m)))),
        (mc.SigmaStitchTrainer, lambda m: F.softplus(-torch.where(m < 1, m, 2 - m))),
        (mc.MargLogTrainer, lambda m: F.softplus(-m) + 0.1 * torch.log(1 + m**2)),
    ],
)
def test_a_margin_trainer_has_the_weights_of_a_stock_trainer_with_its_formula(tmp_path, trainer_class, formula):
    class Stock(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            signs = 2 * inputs.pop("labels") - 1
            return formula(signs * model(**inputs).logits.diff()[:, 0]).mean()

    class Users(GroupTrainer):
        compute_loss = Stock.compute_loss

    def weights(kind, **options):
        arguments = tiny.arguments(tmp_path, max_steps=6, **{"per_device_train_batch_size": 20} | options)
        kind(model=(model := tiny.vector_model()), args=arguments, train_dataset=tiny.vector_dataset(20)).train()
        return model

    expected = weights(Stock)
    assert_same_weights(weights(trainer_class), expected, tolerance=1e-6)
    # Also where the accumulated batches differ in size.
    assert_same_weights(
        weights(Users, per_device_train_batch_size=16, gradient_accumulation_steps=2), expected, tolerance=1e-6
    )


@pytest.mark.parametrize("parent", [SDTrainer, GroupDROTrainer])
def test_doubling_the_loss_in_either_hook_is_doubling_the_learning_rate(tmp_path, parent):
    class ByExampleLosses(parent):
        def example_losses(self, logits, labels):
            return 2 * super().example_losses(logits, labels)

    class ByComputeLoss(parent):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            loss, outputs = super().compute_loss(model, inputs, return_outputs=True)
            return (2 * loss, outputs) if return_outputs else 2 * loss

    expected = trained(parent, tmp_path, learning_rate=0.2)
    for subclass in [ByComputeLoss] + [ByExampleLosses] * (parent is SDTrainer):  # GroupDRO's weights follow the losses
        trainer = trained(subclass, tmp_path)
        assert_same_weights(trainer.model, expected.model, tolerance=1e-6)
        assert trainer.evaluate()["eval_accuracy"] == expected.evaluate()["eval_accuracy"]
        assert not has_plain_loop(subclass)


def test_a_subclass_with_only_a_name_trains_with_the_declared_loss(tmp_path):
    class Declared(GroupTrainer):
        method_name = "sd"

    assert_same_weights(trained(Declared, tmp_path).model, trained(SDTrainer, tmp_path).model)
    assert has_plain_loop(Declared)


def test_example_losses_reach_training_and_the_refit_with_a_logit_for_each_class(tmp_path):
    class Own(AFRTrainer):
        def example_losses(self, logits, labels):
            return F.cross_entropy(logits, labels, reduction="none")

    class Flat(AFRTrainer):
        def example_losses(self, logits, labels):
            return 0 * logits.sum(dim=1)

    config = AFRConfig(refit_steps=5)
    own, stock, flat = (trained(kind, tmp_path, method_config=config).model for kind in (Own, AFRTrainer, Flat))
    assert_same_weights(own, stock, tolerance=1e-5)
    assert torch.equal(flat.classifier.weight, tiny.vector_model().classifier.weight)
