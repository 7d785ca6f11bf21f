"""What ReBias, RUBi, LearnedMixin and HEX share, and the steps of the last three."""

import copy

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import DataCollatorWithPadding, GPT2Config, GPT2ForSequenceClassification, TrainerCallback

from hf_margctrl import (
    HEXConfig,
    HEXTrainer,
    LearnedMixinConfig,
    LearnedMixinTrainer,
    ReBiasConfig,
    ReBiasTrainer,
    RUBiConfig,
    RUBiTrainer,
)
from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.trainers.support.checkpoints import last_whole_checkpoint
from tests import tiny
from tests.trainers.two_model_setup import Network, all_weights, images, trainer_of

PIXELS, LABELS = images()
METHODS = [
    (ReBiasTrainer, ReBiasConfig(pretrain_epochs=1)),
    (RUBiTrainer, RUBiConfig()),
    (LearnedMixinTrainer, LearnedMixinConfig(pretrain_epochs=1)),
    (HEXTrainer, HEXConfig(grey_levels=4)),
]


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            self.action()


def interrupt():
    raise KeyboardInterrupt


def first_step(trainer, name):
    """Train, and return the named companion as it was at the start."""
    copies = []
    trainer.add_callback(AtStep(0, lambda: copies.append(copy.deepcopy(trainer.checkpointed[name].network))))
    trainer.train()
    return copies[0]


def assert_stepped(trained, initial, loss):
    gradients = torch.autograd.grad(loss, list(initial.parameters()), retain_graph=True)
    for new, old, gradient in zip(trained.parameters(), initial.parameters(), gradients, strict=True):
        torch.testing.assert_close(new, old - 0.1 * gradient)


def test_a_rubi_step(tmp_path):
    trainer, main, biased = trainer_of(RUBiTrainer, tmp_path), Network(0), Network(1)
    mask_layer = first_step(trainer, "mask")
    mask = mask_layer(biased.body(PIXELS).detach())
    loss = F.cross_entropy(main(PIXELS)["logits"] * mask.sigmoid(), LABELS) + F.cross_entropy(mask, LABELS)
    assert_stepped(trainer.model, main, loss)
    assert_stepped(trainer.mask.network, mask_layer, loss)
    assert_stepped(trainer.biased_models[0], biased, F.cross_entropy(biased(PIXELS)["logits"], LABELS))


def test_a_learned_mixin_step_follows_the_biased_models_training_and_leaves_it_alone(tmp_path):
    trainer, main = trainer_of(LearnedMixinTrainer, tmp_path, LearnedMixinConfig(pretrain_epochs=1)), Network(0)
    gate, initial_biased = first_step(trainer, "gate"), Network(1)
    [biased] = trainer.biased_models
    assert_stepped(biased, initial_biased, F.cross_entropy(initial_biased(PIXELS)["logits"], LABELS))
    scaled = F.softplus(gate(main.body(PIXELS))) * biased(PIXELS)["logits"]
    entropy = torch.distributions.Categorical(logits=scaled).entropy().mean()
    loss = F.cross_entropy(main(PIXELS)["logits"] + scaled, LABELS) + 0.36 * entropy
    assert_stepped(trainer.model, main, loss)
    assert_stepped(trainer.gate.network, gate, loss)


@pytest.mark.parametrize(("n_logits", "n_classes"), [(3, 3), (1, 2)])
def test_hex_trains_on_the_projection_and_leaves_a_model_that_predicts_alone(tmp_path, n_logits, n_classes):
    config, main = HEXConfig(grey_levels=4, ridge=1e-7), Network(0, n_logits)
    trainer = trainer_of(HEXTrainer, tmp_path, config, model=copy.deepcopy(main), n_classes=n_classes, logging_steps=1)
    branch = first_step(trainer, "texture")
    features, texture = (F.normalize(part, dim=0) for part in (main.body(PIXELS), branch.texture(PIXELS)))
    both, alone = (branch.head(torch.cat([part, texture], dim=1)) for part in (features, 0 * features))
    expected = F.cross_entropy(both - alone @ torch.linalg.pinv(alone) @ both, images(16, n_classes)[1])
    assert trainer.describe_run()["training_log"][0]["main_loss"] == pytest.approx(expected.item(), rel=1e-3)
    without_texture = trainer.branch.network.head(torch.cat([features, 0 * texture], dim=1))
    own = trainer.model.head(main.body(PIXELS))
    own = F.pad(own, (1, 0)) if n_logits == 1 else own
    torch.testing.assert_close(own.log_softmax(dim=1), without_texture.log_softmax(dim=1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("trainer_class", "config"), METHODS)
def test_a_resumed_run_equals_an_unbroken_one_and_saves_the_main_model_alone(tmp_path, trainer_class, config):
    def run(name, *callbacks):
        shape = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "optim": "adamw_torch", "bf16": True}
        saving = {"save_strategy": "steps", "save_steps": 3}
        model, own = Network(0, dropout=0.2), {"callbacks": list(callbacks)}
        trainer = trainer_of(trainer_class, tmp_path / name, config, model=model, own=own, **shape, **saving)
        trainer.lr_drops = [0.25, 0.875]
        trainer.train(resume_from_checkpoint=True)
        return trainer

    unbroken = run("unbroken")
    for step in (1, 7):
        with pytest.raises(KeyboardInterrupt):
            run("broken", AtStep(step, interrupt))
    resumed = run("broken")
    torch.testing.assert_close(all_weights(resumed), all_weights(unbroken), rtol=0, atol=0)
    resumed.save_model(tmp_path / "saved")
    assert load_file(tmp_path / "saved/model.safetensors").keys() == Network(0).state_dict().keys()


def test_both_learning_rates_drop_together(tmp_path):
    trainer, rates = trainer_of(ReBiasTrainer, tmp_path, num_train_epochs=4), []
    trainer.lr_drops = [0.25, 0.75]

    def note():
        rates.extend(owner.optimizer.param_groups[0]["lr"] for owner in (trainer, *trainer.biased))

    trainer.callback_handler.callbacks += [AtStep(step, note) for step in range(4)]
    trainer.train()
    assert rates == pytest.approx([0.1] * 2 + [0.01] * 4 + [0.001] * 2)


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda trainer: trainer.model.body, "the main model's features are"),
        (lambda trainer: trainer.model.head, "the main model's loss is"),
        (lambda trainer: trainer.biased_models[0].body, "the biased model's features are"),
    ],
)
def test_a_divergence_names_its_cause_and_keeps_the_last_good_checkpoint(tmp_path, broken, cause):
    saving = {"save_strategy": "steps", "save_steps": 2, "save_total_limit": 1}
    trainer = trainer_of(ReBiasTrainer, tmp_path, num_train_epochs=6, **saving)
    trainer.add_callback(AtStep(2, lambda: next(broken(trainer).parameters()).data.fill_(torch.nan)))
    with pytest.raises(TrainingDiverged, match=f"{cause} not finite at step 3"):
        trainer.train()
    kept = last_whole_checkpoint(tmp_path)
    assert kept.name == "checkpoint-2"
    assert all(weight.isfinite().all() for weight in load_file(kept / "model.safetensors").values())


@pytest.mark.parametrize(("trainer_class", "biased_model"), [(LearnedMixinTrainer, "auto"), (RUBiTrainer, "same")])
def test_a_decoder_trains_against_a_bag_of_words_or_another_decoder(tmp_path, trainer_class, biased_model):
    tokenizer = tiny.tokenizer()
    shape = GPT2Config(vocab_size=len(tokenizer), n_embd=8, n_layer=1, n_head=1, n_positions=32, pad_token_id=0)
    trainer = trainer_class(
        model=GPT2ForSequenceClassification(shape),
        biased_model=biased_model,
        args=tiny.arguments(tmp_path, logging_steps=1),
        train_dataset=[{**tokenizer(row["text"]), "labels": int(row["label"] == "pos")} for row in tiny.reviews(16)],
        data_collator=DataCollatorWithPadding(tokenizer),
    )
    trainer.train()
    assert len(trainer.describe_run()["training_log"]) == 2


@pytest.mark.parametrize(
    ("trainer_class", "arguments", "message"),
    [
        (ReBiasTrainer, {"per_device_train_batch_size": 3}, "needs at least 4"),
        (HEXTrainer, {"per_device_train_batch_size": 3}, "no more rows than the 3 classes"),
        (ReBiasTrainer, {"own": {"biased_model": Network(1, 4)}}, "4 classes and the main model 3"),
        (ReBiasTrainer, {"own": {"biased_model": "bag-of-words"}}, "Choose convnet-1x1 or bagnet18"),
        (ReBiasTrainer, {"model": (shared := Network(0)), "own": {"biased_model": shared}}, "shares weights"),
        (RUBiTrainer, {"own": {"biased_model": "convnet-1x1,bagnet18"}}, "Only ReBias takes several"),
    ],
)
def test_refusals(tmp_path, trainer_class, arguments, message):
    with pytest.raises(InputError, match=message):
        trainer_of(trainer_class, tmp_path, **arguments)
