"""Each baseline against values that are worked out here."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from hf_margctrl.errors import InputError
from hf_margctrl.trainers.methods.cnc import BlockSampler, cluster_labels
from hf_margctrl.trainers.methods.xrm import flipped_labels
from tests import tiny
from tests.trainers.baselines import assert_same_weights, build, linear_model, rows, shortcut, trained

SIZES = [60, 20, 4, 16]
GROUPS = np.repeat(np.arange(4), SIZES)
STILL = {"first_stage_learning_rate": 1e-9}


def unequal_groups():
    return rows(np.zeros((100, 4)), GROUPS // 2, GROUPS % 2)


def weight_of(model):
    return model.classifier.weight.detach().numpy()[0]


@pytest.mark.parametrize(
    ("name", "shares"), [("rwy", [0.375, 0.125, 0.1, 0.4]), ("rwg", [0.25] * 4), ("group-dro", [0.25] * 4)]
)
def test_reweighting_draws_classes_or_groups_equally_often(tmp_path, name, shares):
    sampler = build(name, tmp_path, train_dataset=unequal_groups()).training_sampler()
    drawn = GROUPS[np.concatenate([sampler.order(epoch) for epoch in range(100)])]
    assert np.bincount(drawn) / len(drawn) == pytest.approx(shares, abs=0.015)


@pytest.mark.parametrize(("name", "categories", "sizes"), [("suby", GROUPS // 2, [20] * 2), ("subg", GROUPS, [4] * 4)])
def test_subsampling_cuts_once_to_the_smallest(tmp_path, name, categories, sizes):
    def visited(seed, epoch):
        trainer = build(name, tmp_path, train_dataset=unequal_groups(), arguments={"seed": seed})
        return set(trainer.training_sampler().order(epoch))

    assert np.bincount(categories[list(visited(0, 0))]).tolist() == sizes
    assert visited(0, 0) == visited(0, 1) != visited(1, 0)


def test_a_group_dro_step(tmp_path):
    data = rows([[1.0], [2.0], [0.5]], [0, 1, 1], ["a", "a", "b"])
    trainer = build("group-dro", tmp_path, config={"step_size": 0.5}, model=linear_model([1.0]), train_dataset=data)
    trainer.before_training(resuming=False)
    loss = trainer.compute_loss(trainer.model, data.__getitems__([0, 0, 1]))
    means = np.array([np.log1p(np.e), np.log1p(np.exp(-2)), 0])
    assert loss.item() == pytest.approx(np.average(means, weights=np.exp(0.5 * means)))


def test_group_dro_refuses_overlapping_groups_unless_told_to_coarsen_them(tmp_path):
    flags = zip([1, 1, 0, 0] * 2, [0, 1, 1, 0] * 2, [0] * 4 + [1] * 4, strict=True)
    data = [{"inputs": [0.0] * 4, "A": a, "B": b, "label": label} for a, b, label in flags]
    options = {"train_dataset": data, "eval_dataset": data, "group_columns": ["A", "B"], "group_mode": "overlap"}
    with pytest.raises(InputError, match="overlap=any"):
        build("group-dro", tmp_path, **options)
    trainer = trained("group-dro", tmp_path, config={"overlap": "any"}, **options)
    assert trainer.training_groups().tolist() == [1, 1, 1, 0, 3, 3, 3, 2]
    assert trainer.describe_run()["group_labels"]["training"] == "label x any of A, B"


@pytest.mark.parametrize("seed", [0, 1])
def test_jtt_boosts_the_mistakes_whatever_the_order_of_training(tmp_path, seed, caplog):
    data = rows([[-1.0], [-2.0], [1.0], [-3.0]], [0, 1, 1, 0])
    options = {"model": linear_model([1.0]), "train_dataset": data, "arguments": {"seed": seed}}
    caplog.set_level("INFO", "hf_margctrl")
    plan = build("jtt", tmp_path, config=STILL | {"upweight": 5}, **options).sampling_plan()
    assert (plan.rows.tolist(), plan.weights.tolist()) == ([0, 1, 2, 3], [1, 5, 1, 1])
    assert "LABEL_0: 0, LABEL_1: 1" in caplog.text


@pytest.mark.parametrize("name", ["jtt", "cnc", "xrm"])
def test_a_first_stage_without_mistakes_is_not_passed_off_as_the_method(tmp_path, name):
    data = rows([[-1.0], [2.0], [1.0], [-3.0]] * 2, [0, 1, 1, 0] * 2)
    with pytest.raises(InputError, match=r"fits every training row.*LABEL_0: 0.*first_stage_epochs.*weight_decay"):
        trained(name, tmp_path, model=linear_model([1.0]), train_dataset=data, eval_dataset=None)


def test_cnc_blocks_hold_the_papers_four_sets_and_take_classes_in_turn():
    generator = np.random.default_rng(0)
    labels, inferred = generator.integers(3, size=(2, 300))
    blocks = BlockSampler(labels, inferred, set_size=3, batch_size=24, seed=0).order(0).reshape(-1, 4, 3)
    for number, (anchors, positives, negatives, others) in enumerate(blocks):
        y, z = number % 3, inferred[positives[0]]
        assert {*labels[anchors], *inferred[anchors], *labels[positives], *inferred[negatives]} == {y}
        assert y not in {*inferred[positives], *labels[negatives]}
        assert {*labels[others], *inferred[others]} == {z}
        assert len(set(anchors)) == 3


def test_cnc_blocks_fall_back_on_labels_when_the_first_stage_predicts_one_class():
    labels = np.arange(40) % 2
    blocks = labels[BlockSampler(labels, np.zeros(40, int), set_size=2, batch_size=8, seed=0).order(0)].reshape(-1, 8)
    assert blocks[:2].tolist() == [[0] * 4 + [1] * 4, [1] * 4 + [0] * 4]


def test_cnc_clusters_find_the_loud_attribute():
    data = shortcut(150, shares=[1 / 3] * 3)
    assert (cluster_labels(data.inputs.vectors, data.labels, seed=0) == data.attributes.members).all()


def test_cnc_mixes_its_two_terms(tmp_path):
    model, data = tiny.vector_model(hidden_size=8), shortcut()
    trainer = build("cnc", tmp_path, config={"set_size": 1, "contrastive_temperature": 0.5}, model=model)
    batch = data.__getitems__([0, 1, 2, 3])
    a, p, n, m = torch.nn.functional.normalize(model.hidden(batch["inputs"]))
    contrast = ((a @ n - a @ p) / 0.5).exp().log1p() + ((p @ m - p @ a) / 0.5).exp().log1p()
    expected = 0.75 * contrast + 0.25 * model(batch["inputs"], batch["labels"]).loss
    torch.testing.assert_close(trainer.compute_loss(model, batch), expected)


def test_lff_steps_both_networks_as_the_formulas_say(tmp_path):
    x, signs = np.array([1.0, -2.0, 0.5, 3.0]), np.array([1, -1, -1, 1])
    model = linear_model([0.3])
    model.classifier.bias.requires_grad_(False)
    data = rows(x[:, None], (signs + 1) // 2)
    arguments = {"num_train_epochs": 3, "learning_rate": 1.0}
    trainer = trained("lff", tmp_path, model=model, train_dataset=data, arguments=arguments)
    ours = biased = 0.3
    for _ in range(3):
        p, p_biased = expit(signs * x * ours), expit(signs * x * biased)
        ours += np.mean(np.log(p_biased) / np.log(p_biased * p) * (1 - p) * signs * x)
        biased += np.mean(p_biased**0.7 * (1 - p_biased) * signs * x)
    assert [*weight_of(model), *weight_of(trainer.biased.network)] == pytest.approx([ours, biased], abs=1e-5)


def test_xrm_flips_a_label_as_often_as_the_held_out_twin_is_confident():
    logits = np.log([[0.1, 0.7, 0.2]] * 2 + [[1 / 3] * 3])  # (0.7 - 1/3) * 3/2 = 0.55
    assert flipped_labels(np.array([0, 0, 2]), logits, np.array([0.54, 0.56, 0.01])).tolist() == [1, 0, 2]
    assert flipped_labels(np.array([1, 1]), np.log([[0.25]] * 2), np.array([0.59, 0.61])).tolist() == [0, 1]


@pytest.mark.parametrize("group_method", ["group-dro", "rwg", "subg"])
def test_xrm_finds_the_minority_and_then_is_the_method_it_names(tmp_path, group_method):
    data, validation = shortcut(200, 0.9), shortcut(48, 0.5, seed=1)
    options = {"train_dataset": rows(data.inputs.vectors, data.labels), "eval_dataset": validation}
    trainer = trained("xrm", tmp_path, config={"group_method": group_method}, **options)
    minority = data.attributes.members != data.labels
    assert (trainer.inferred_groups() == 2 * data.labels + minority).all()
    scores = trainer.evaluate()
    assert scores["eval_worst_inferred_group_accuracy"] == scores["eval_worst_group_accuracy"]
    told = trained(group_method, tmp_path, train_dataset=rows(data.inputs.vectors, data.labels, minority))
    assert_same_weights(trainer.model, told.model)


@pytest.mark.parametrize("n_logits", [1, 2])
def test_dfr_gives_the_log_odds_of_a_balanced_validation_split(tmp_path, n_logits):
    """The input shows the place, where a group is 3 times as large in one class. Only classes see that difference."""
    groups = np.repeat(np.arange(4), [30, 10, 10, 30])
    options = {
        "model": tiny.vector_model(n_logits, 1),
        "train_dataset": rows([[0.0], [1.0]], [0, 1]),
        "eval_dataset": rows(5.0 + 2 * (groups[:, None] % 2), groups // 2, groups % 2),
    }
    for select, odds in [("worst-group", [1, 1]), ("label-balanced", [1 / 3, 3])]:
        trainer = trained("dfr", tmp_path, config={"l1_penalty": 0.0}, select=select, **options)
        logits = trainer.logits(rows([[5.0], [7.0]], [0, 0]))
        assert logits[:, 1] - logits[:, 0] == pytest.approx(np.log(odds), abs=0.01)


def test_afr_trains_without_the_kept_rows_and_then_steps_on_them(tmp_path):
    data = shortcut(100, shares=(0.7, 0.3))
    start = np.array([0.5, -0.5, 0.1, 0.2])
    config = {"focus": 3.0, "head_penalty": 0.2, "refit_steps": 1, "refit_learning_rate": 0.1}
    trainer = build("afr", tmp_path, config=config, model=linear_model(start.tolist()), train_dataset=data)
    kept = np.setdiff1d(np.arange(100), trainer.training_sampler().order(0))
    x, labels = data.inputs.vectors[kept], data.labels[kept]
    assert np.bincount(labels).tolist() == np.round(0.2 * np.bincount(data.labels)).tolist()
    trainer.after_training()
    signs = 2 * labels - 1
    p = expit(signs * (x @ start))
    weights = np.exp(-3 * p) / np.bincount(labels)[labels]
    gradient = -(weights / weights.sum() * (1 - p) * signs) @ np.column_stack([x, np.ones(len(x))])
    step = 0.1 * gradient / max(np.linalg.norm(gradient), 1)
    assert weight_of(trainer.model) == pytest.approx(start - step[:4], abs=1e-6)
