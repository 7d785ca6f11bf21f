import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from hf_margctrl.losses.hsic import gaussian_kernel, hsic_weights


def hsic(first, second, widths=(1.0, 1.0), unbiased=True):
    """Put together as ReBias does it."""
    weights = hsic_weights(gaussian_kernel(first, widths[0])[0], unbiased)
    return (weights * gaussian_kernel(second, widths[1])[0]).sum()


U = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1], [2, 2]], dtype=torch.float64)
V = torch.tensor([[0.0], [1], [1], [2], [4]], dtype=torch.float64)
MEDIANS = ("median", "median")


def dependent_features(n_rows=32):
    generator = torch.Generator().manual_seed(0)
    first = torch.randn(n_rows, 6, generator=generator)
    return first, first[:, :3] + 0.3 * torch.randn(n_rows, 3, generator=generator)


@pytest.mark.parametrize(
    ("second", "widths", "biased", "unbiased"),
    [
        (V, (1, 1), 0.13155423, 0.01285821),
        (V, (2, 0.5), 0.06069470, -0.00754069),
        (U, (1, 1), 0.13386898, 0.02497734),
        (torch.ones_like(V), (1, 3), 0, 0),
        (torch.ones_like(V), MEDIANS, 0, 0),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_known_values(second, widths, biased, unbiased, dtype):
    values = [hsic(U.to(dtype), second.to(dtype), widths, estimate).item() for estimate in (False, True)]
    assert values == pytest.approx([biased, unbiased], abs=1e-8 if dtype == torch.float64 else 1e-6)


def test_the_median_width_counts_every_pair_and_each_row_with_itself():
    features = dependent_features(31)[0]
    expected = np.sqrt(np.median(cdist(features, features, "sqeuclidean")))
    assert gaussian_kernel(features, "median")[1].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_changes_nothing(dtype):
    first, second = dependent_features()
    with torch.autocast("cpu", dtype):
        mixed = hsic(1000 * first, second, MEDIANS)
    assert (mixed.dtype, mixed.item()) == (torch.float32, hsic(1000 * first, second, MEDIANS).item())


def test_a_large_offset_costs_no_accuracy():
    first, second = dependent_features()
    assert hsic(first + 3000, second).item() == pytest.approx(hsic(first.double(), second.double()).item(), rel=1e-2)


def test_with_median_widths_rescaling_the_features_gains_nothing():
    first, second = dependent_features()
    scale = torch.tensor(1.0, requires_grad=True)
    value = hsic(scale * first, second, MEDIANS)
    assert value.item() == pytest.approx(hsic(50 * first, second, MEDIANS).item(), rel=1e-4)
    assert torch.autograd.grad(value, scale)[0].abs() < 1e-4 * value


@pytest.mark.parametrize("spread", [0.0, 1e-12, 1e-6])
def test_features_that_coincide_have_a_small_gradient(spread):
    first, second = dependent_features()
    features = (spread * first).requires_grad_()
    hsic(features, second, MEDIANS).backward()
    assert features.grad.norm() < 1


@pytest.mark.parametrize(("n_rows", "unbiased"), [(1, False), (1, True), (2, True), (3, True)])
def test_too_few_rows_give_zero(n_rows, unbiased):
    first = U[:n_rows].clone().requires_grad_()
    value = hsic(first, V[:n_rows], MEDIANS, unbiased)
    value.backward()
    assert value == 0 and not first.grad.any()
