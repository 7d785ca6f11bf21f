import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from hf_margctrl.losses.contrastive import block_contrastive_loss
from hf_margctrl.losses.group_dro import GroupWeights
from hf_margctrl.losses.margin import log_loss, margins_of, spectral_decoupling
from hf_margctrl.models.linear.fitting import Objective, ProximalSteps, fit, on_weights


def test_group_dro_averages_each_group_by_its_own_count_and_survives_an_absent_one():
    weights = GroupWeights(torch.tensor([5, 5, 5]))
    losses = torch.tensor([0.5, 1.0, 1.5, 2.0], requires_grad=True)
    loss = weights.step(losses, torch.tensor([0, 0, 0, 1]), step_size=0.1)
    loss.backward()
    assert weights.weights.tolist() == pytest.approx([0.3322, 0.3672, 0.3006], abs=1e-4)
    assert loss.item() == pytest.approx(1.0666, abs=1e-4)
    assert losses.grad.tolist() == pytest.approx([0.3322 / 3] * 3 + [0.3672], abs=1e-4)


def test_group_dro_favours_small_groups_on_request_and_ignores_an_overflow():
    weights = GroupWeights(torch.tensor([100, 4]), size_adjustment=2.0)
    weights.step(torch.ones(2), torch.arange(2), step_size=1.0)
    weights.step(torch.tensor([1.0, torch.inf]), torch.arange(2), step_size=1.0)
    assert weights.weights[1].item() == pytest.approx(1 / (1 + math.exp(2 / 10 - 2 / 2)))


def test_the_contrastive_loss_is_the_papers_sum_over_both_sides():
    features = torch.randn(3, 4, 2, 5, generator=torch.Generator().manual_seed(0))

    def side(anchor, positives, negatives):
        def strength(other):
            return math.exp(anchor @ other / np.linalg.norm(anchor) / np.linalg.norm(other) / 0.2)

        total = sum(map(strength, [*positives, *negatives]))
        return np.mean([-math.log(strength(positive) / total) for positive in positives])

    expected = [side(a[0], p, n) + side(p[0], a, m) for a, p, n, m in features.numpy()]
    assert block_contrastive_loss(features, 0.2).tolist() == pytest.approx(expected, rel=1e-4)


def problem(n_classes):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(120, 6, generator=generator)
    return features, (features[:, :n_classes] + torch.randn(120, n_classes, generator=generator)).argmax(dim=1)


def sparse_heads(losses, features, labels, row_weights, fit_bias, n_logits, penalties):
    objective = Objective(losses, features, labels, row_weights, fit_bias, l1=on_weights(torch.tensor(penalties), 6))
    start = torch.zeros(len(penalties), n_logits, 7)
    return fit(start, [objective] * 400, ProximalSteps(start, objective))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_heads_are_scikit_learns_l1_logistic_regressions(n_classes):
    features, labels = problem(n_classes)
    chosen = torch.stack([torch.arange(120) < 80, torch.arange(120) >= 30])
    problems = (lambda logits, y: log_loss(margins_of(logits, y))), features, labels, chosen.float()
    heads = sparse_heads(*problems, True, 1 if n_classes == 2 else n_classes, [1.0, 5.0])
    for head, rows, penalty in zip(heads, chosen, [1.0, 5.0], strict=True):
        options = {"penalty": "elasticnet", "l1_ratio": 1.0, "solver": "saga", "tol": 1e-7, "max_iter": 5000}
        theirs = LogisticRegression(C=1 / penalty, **options).fit(features[rows].double().numpy(), labels[rows].numpy())
        np.testing.assert_allclose(head[:, :-1], theirs.coef_, atol=5e-3)
        np.testing.assert_allclose(head[:, -1], theirs.intercept_, atol=5e-3)


def test_a_head_under_a_steep_margin_loss_reaches_a_stationary_point():
    features, labels = problem(2)

    def steep(logits, y):
        return spectral_decoupling(margins_of(logits, y), 20.0, 1.0)

    (head,) = sparse_heads(steep, features, labels, torch.ones(1, 120), False, 1, [0.0])
    weight = head[:, :-1].requires_grad_()
    steep(features @ weight.T, labels).mean().backward()
    assert weight.grad.abs().max() < 0.02
    assert head[0, -1] == 0
