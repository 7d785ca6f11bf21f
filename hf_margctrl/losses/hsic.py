"""The Hilbert-Schmidt independence criterion with Gaussian kernels, always in float32 or wider."""

from typing import Literal

import torch
from torch import Tensor

Width = float | Literal["median"]

FEWEST_ROWS = {True: 4, False: 2}  # for the unbiased and the biased estimate
# HSIC's gradient grows as 1 / width, so features that coincide must not take the width to zero.
SMALLEST_WIDTH = 1e-2


def squared_distances(features: Tensor) -> Tensor:
    """Between all rows. Centring first keeps a large common offset from cancelling the digits that matter."""
    with torch.autocast(features.device.type, enabled=False):
        rows = features.flatten(1).to(torch.promote_types(features.dtype, torch.float32))
        rows = rows - rows.mean(dim=0)
        products = rows @ rows.T
    norms = products.diagonal()
    return (norms[:, None] + norms - 2 * products).clamp_min(0)


def median_width(distances: Tensor) -> Tensor:
    """The root of the median squared distance, self-pairs included.

    Were it held constant, shrinking all features would seem to lower HSIC, and the next median would shrink with
    them. So it has a gradient, which is shared by the middle fifth of the pairs rather than falling on one.
    """
    ordered, floor = distances.flatten().sort().values, SMALLEST_WIDTH**2
    middle, reach = (len(ordered) - 1) // 2, len(ordered) // 10
    nearby = ordered[middle - reach : middle + reach + 1].mean().clamp_min(floor)
    return (ordered[middle].detach() * (nearby / nearby.detach())).clamp_min(floor).sqrt()


def gaussian_kernel(features: Tensor, width: Width) -> tuple[Tensor, Tensor | float]:
    """The kernel matrix of a batch, and the width that it was made with."""
    distances = squared_distances(features)
    used = median_width(distances) if width == "median" else width
    return (distances * (-0.5 / used**2)).exp(), used


def hsic_weights(kernel: Tensor, unbiased: bool = True) -> Tensor:
    """HSIC is linear in each kernel: it is `(hsic_weights(K) * L).sum()`. It is 0 for a batch that is too small."""
    n = len(kernel)
    if n < FEWEST_ROWS[unbiased]:
        return kernel * 0
    if not unbiased:
        means = kernel.mean(dim=0)
        return (kernel - means - means[:, None] + means.mean()) / (n - 1) ** 2
    off_diagonal = 1 - torch.eye(n, dtype=kernel.dtype, device=kernel.device)
    sums = (kernel * off_diagonal).sum(dim=0) / (n - 2)
    return (kernel - sums - sums[:, None] + sums.sum() / (n - 1)) * (off_diagonal / (n * (n - 3)))
