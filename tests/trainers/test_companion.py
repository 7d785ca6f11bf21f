import copy

import pytest
import torch
import torch.nn.functional as F

from hf_margctrl import ERMTrainer
from hf_margctrl.trainers.methods.companion import Companion
from tests import tiny
from tests.trainers.baselines import assert_same_weights, build, shortcut, trained


class WithCompanion(ERMTrainer):
    """The companion starts as the model does and has its loss, so `Trainer` shows what should become of it."""

    def before_training(self, resuming):
        self.other = Companion(self, "other", copy.deepcopy(self.model))

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        batch = self.unpack(inputs)
        self.other.update(F.cross_entropy(self.other(**batch.inputs).logits, batch.labels), len(batch.labels))
        return super().compute_loss(model, inputs, return_outputs)


@pytest.mark.parametrize(
    "arguments",
    [
        {"optim": "adamw_torch", "weight_decay": 0.5, "lr_scheduler_type": "cosine", "warmup_steps": 2},
        {"max_grad_norm": 0.05},
        {"gradient_accumulation_steps": 4},
        {"bf16": True},
    ],
    ids=["decay and schedule", "clipping", "accumulation of unequal batches", "bf16"],
)
def test_a_companion_is_trained_as_trainer_trains_a_model(tmp_path, arguments):
    model = tiny.vector_model(hidden_size=8)
    arguments = tiny.arguments(tmp_path, num_train_epochs=2, **arguments)
    trainer = WithCompanion(model=model, args=arguments, train_dataset=tiny.vector_dataset(43))
    trainer.train()
    assert_same_weights(trainer.other.network, model, tolerance=2e-3 if arguments.bf16 else 1e-5)
    assert not torch.equal(model.classifier.bias, torch.zeros(2))


def test_under_fp16_a_step_that_overflows_is_skipped_and_the_next_is_unscaled(tmp_path):
    trainer = trained("erm", tmp_path, arguments={"lr_scheduler_type": "linear"})
    trainer.args.fp16 = True  # the arguments themselves refuse it on a CPU
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    companion = Companion(trainer, "layer", layer, learning_rate=0.5)
    companion.on_train_begin(trainer.args, trainer.state, trainer.control)
    companion.update(layer.weight.sum() * torch.inf, 16)
    assert layer.weight.item() == 0
    companion.update(layer.weight.sum(), 16)
    assert layer.weight.item() == pytest.approx(-0.5)


def test_a_users_own_optimiser_is_imitated(tmp_path):
    model = tiny.vector_model()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.8)
    trainer = build("lff", tmp_path, model=model, optimizers=(optimiser, None), train_dataset=shortcut(32))
    trainer.train()
    group = trainer.biased.optimizer.param_groups[0]
    assert (group["lr"], group["momentum"]) == (0.03, 0.8)
