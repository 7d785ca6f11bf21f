"""A padded convolution as matrix products in the Fourier domain: on a CPU, far less work for wide kernels.

Feature maps are height x width x channels x batch, the one layout in which no step has to copy them.
"""

from functools import lru_cache
from math import tau
from typing import NamedTuple

import torch
from torch import Tensor


class Bases(NamedTuple):
    """Real matrices. A complex axis is a pair of real ones, and rows need only half of their frequencies."""

    rows: Tensor
    columns: Tensor
    kernels: Tensor
    back_columns: Tensor
    back_rows: Tensor


def _waves(frequencies: int, positions: Tensor, period: int) -> Tensor:
    return torch.exp(-1j * tau / period * torch.arange(frequencies, dtype=torch.float64)[:, None] * positions)


def _as_blocks(values: Tensor) -> Tensor:
    """Each complex number as the 2 x 2 matrix that multiplies by it, on two new leading axes."""
    return torch.stack([torch.stack([values.real, -values.imag]), torch.stack([values.imag, values.real])])


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _bases(height: int, width: int, kernel_size: int, dtype: torch.dtype) -> Bases:
    reach = kernel_size // 2
    # With this period, what wraps around an edge is the zero padding.
    tall, wide = max(height, reach + 1) + reach, max(width, reach + 1) + reach
    half = tall // 2 + 1
    rows = torch.view_as_real(_waves(half, torch.arange(height), tall)).transpose(1, 2)
    columns = _as_blocks(_waves(wide, torch.arange(width), wide)).permute(2, 0, 1, 3).reshape(2 * wide, 2 * width)
    offsets = reach - torch.arange(kernel_size)
    kernels = _as_blocks(torch.kron(_waves(half, offsets, tall), _waves(wide, offsets, wide)))
    stands_for = torch.where(2 * torch.arange(half) % tall == 0, 1, 2)[:, None, None]
    bases = (
        rows.flatten(0, 1),
        columns,
        kernels.permute(2, 0, 1, 3),
        columns.T / wide,
        (rows * stands_for / tall).flatten(0, 1).T,
    )
    return Bases(*(basis.to(dtype).contiguous() for basis in bases))


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """What `conv2d` gives with a square kernel of odd size, stride 1, and the padding that keeps the size."""
    height, width, n_in, batch = maps.shape
    n_out, _, size, _ = weight.shape
    bases = _bases(height, width, size, maps.dtype)
    half = len(bases.rows) // 2
    spectrum = (bases.rows @ maps.reshape(height, -1)).view(half, 2 * width, -1)
    spectrum = torch.bmm(bases.columns.expand(half, -1, -1), spectrum).view(-1, 2 * n_in, batch)
    kernels = (bases.kernels @ weight.flatten(0, 1).flatten(1).T).view(-1, 2, 2, n_out, n_in)
    product = torch.bmm(kernels.transpose(2, 3).reshape(-1, 2 * n_out, 2 * n_in), spectrum)
    product = torch.bmm(bases.back_columns.expand(half, -1, -1), product.view(half, -1, n_out * batch))
    return (bases.back_rows @ product.view(2 * half, -1)).view(height, width, n_out, batch)
