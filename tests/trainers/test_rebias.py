import copy

import pytest
import torch
import torch.nn.functional as F

from hf_margctrl import ERMTrainer, HEXConfig, HEXTrainer, ReBiasConfig, ReBiasTrainer, SDConfig
from hf_margctrl.errors import InputError
from tests.processes import ranks
from tests.trainers.two_model_setup import Network, all_weights, images, trainer_of

PIXELS, LABELS = images()


def textbook_hsic(first, second):
    """The unbiased estimate with kernels of width 1, term by term."""
    n = len(first)
    k, m = ((-(rows[:, None] - rows).square().sum(-1) / 2).exp() - torch.eye(n) for rows in (first, second))
    return ((k @ m).trace() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)) / (n * (n - 3))


def dependence(main, biased):
    return textbook_hsic(main.body(PIXELS), biased.body(PIXELS))


def sgd_step(network, extra_loss):
    loss = F.cross_entropy(network(PIXELS)["logits"], LABELS) + extra_loss
    for weight, gradient in zip(network.parameters(), torch.autograd.grad(loss, network.parameters()), strict=True):
        weight.data -= 0.1 * gradient


def one_step(folder, **weights):
    trainer = trainer_of(ReBiasTrainer, folder, ReBiasConfig(kernel_width=1.0, **weights), logging_steps=1)
    trainer.train()
    return trainer.model, trainer.biased_models[0]


@pytest.mark.parametrize("n_biased", [1, 2])
def test_a_step_is_the_biased_models_update_and_then_the_main_models(tmp_path, n_biased):
    main, biased = Network(0), [Network(seed + 1) for seed in range(n_biased)]
    config = ReBiasConfig(kernel_width=1.0, hsic_weight=30, biased_hsic_weight=50)
    trainer = trainer_of(ReBiasTrainer, tmp_path, config, own={"biased_model": copy.deepcopy(biased)}, logging_steps=1)
    trainer.train()

    for network in biased:
        sgd_step(network, -50 * dependence(main, network))
    hsic = sum(dependence(main, network) for network in biased)
    sgd_step(main, 30 * hsic)
    for ours, expected in zip([trainer.model, *trainer.biased_models], [main, *biased], strict=True):
        torch.testing.assert_close(ours.state_dict(), expected.state_dict())
    [logged] = trainer.describe_run()["training_log"]
    assert logged["hsic"] == pytest.approx(hsic.item(), rel=1e-3)
    assert logged["grad_norm"] > 0 and logged["biased_grad_norm"] > 0


def test_the_main_model_lowers_hsic_and_the_biased_one_raises_it_each_by_its_own_weights(tmp_path):
    plain_main, plain_biased = one_step(tmp_path, hsic_weight=0, biased_hsic_weight=0)
    fleeing, unmoved_biased = one_step(tmp_path, hsic_weight=10, biased_hsic_weight=0)
    unmoved_main, pursuing = one_step(tmp_path, hsic_weight=0, biased_hsic_weight=10)
    assert dependence(fleeing, plain_biased) < dependence(plain_main, plain_biased) < dependence(plain_main, pursuing)
    torch.testing.assert_close(unmoved_main.state_dict(), plain_main.state_dict())
    torch.testing.assert_close(unmoved_biased.state_dict(), plain_biased.state_dict())


def test_a_last_batch_of_under_four_rows_is_plain_training(tmp_path):
    trainer = trainer_of(ReBiasTrainer, tmp_path, n_rows=19, logging_steps=1)
    trainer.train()
    full, small = trainer.describe_run()["training_log"]
    assert full["hsic"] != 0 and small["hsic"] == 0 and small["grad_norm"] > 0


def test_without_hsic_the_main_model_learns_what_it_would_alone(tmp_path):
    common = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3, "num_train_epochs": 2}
    rebias = trainer_of(ReBiasTrainer, tmp_path, ReBiasConfig(hsic_weight=0), model=Network(0, dropout=0.2), **common)
    rebias.train()
    plain = trainer_of(ERMTrainer, tmp_path, model=Network(0, dropout=0.2), **common)
    plain.train()
    torch.testing.assert_close(rebias.model.state_dict(), plain.model.state_dict())


def test_a_margin_loss_replaces_the_main_models_cross_entropy(tmp_path):
    trainer = trainer_of(ReBiasTrainer, tmp_path, own={"loss_config": SDConfig(penalty=1.0)}, logging_steps=1)
    trainer.train()
    log_loss = F.cross_entropy(Network(0)(PIXELS)["logits"], LABELS, reduction="none")
    expected = (log_loss + log_loss.expm1().log().square()).mean().item()
    assert trainer.describe_run()["training_log"][0]["main_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_biased_model_has_its_own_clipping_and_learning_rate(tmp_path):
    _, biased = one_step(tmp_path, biased_max_grad_norm=0.01, biased_learning_rate=2.0)
    moves = [(new - old).flatten() for new, old in zip(biased.parameters(), Network(1).parameters(), strict=True)]
    assert torch.cat(moves).norm().item() == pytest.approx(0.02, rel=1e-3)


def test_a_model_whose_features_cannot_change_is_refused(tmp_path):
    model = Network(0)
    model.body.requires_grad_(False)
    with pytest.raises(InputError, match="only this one's head"):
        trainer_of(ReBiasTrainer, tmp_path, model=model)


def batch_statistics_runs(folder, n_processes):
    """Three steps on the same 16 rows, however many processes share them."""
    runs = {}
    for trainer_class, config in (
        (ReBiasTrainer, ReBiasConfig(hsic_weight=30, biased_hsic_weight=30, pretrain_epochs=1)),
        (HEXTrainer, HEXConfig(grey_levels=4, texture_features=8, ridge=0.01)),
    ):
        shape = {"per_device_train_batch_size": 16 // n_processes, "num_train_epochs": 3, "logging_steps": 1}
        trainer = trainer_of(trainer_class, folder, config, **shape)
        assert trainer.args.world_size == n_processes
        trainer.train()
        logged = [entry.get("hsic", entry["main_loss"]) for entry in trainer.describe_run()["training_log"]]
        runs[trainer.method_name] = {"logged": torch.tensor(logged), "weights": all_weights(trainer)}
    return runs


SCRIPT = """
import os, sys, torch
from tests.trainers.test_rebias import batch_statistics_runs
torch.save(batch_statistics_runs(sys.argv[1], 2), f"{sys.argv[1]}/{os.environ['RANK']}.pt")
"""


def test_two_processes_give_the_hsic_the_projection_and_the_weights_of_one(tmp_path):
    with ranks(2, "-c", SCRIPT, tmp_path):
        alone = batch_statistics_runs(tmp_path / "alone", 1)
    assert alone["rebias"]["logged"].abs().min() > 1e-4
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-3, atol=1e-5)
