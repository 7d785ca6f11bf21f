"""Random crops and flips of a whole batch, on its device."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F

SMALLEST_CROP_AREA = 0.5
WIDEST_CROP_ASPECT = 4 / 3
N_CROPS = 65_537  # prime, so that rows and steps walk through all of them


def crop_and_flip(images: torch.Tensor, positions: torch.Tensor, noise: int) -> torch.Tensor:
    """An image's crop depends on its position and `noise` alone, so resuming or adding processes changes none."""
    start, stride = np.random.default_rng(noise).integers(1, N_CROPS, size=2).tolist()
    crops = _crops(images.device)[(positions * stride + start) % N_CROPS]
    grid = F.affine_grid(crops, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


@cache
def _crops(device: torch.device) -> torch.Tensor:
    generator = np.random.default_rng(0)
    area = generator.uniform(SMALLEST_CROP_AREA, 1, N_CROPS)
    aspect = WIDEST_CROP_ASPECT ** generator.uniform(-1, 1, N_CROPS)
    sides = np.sqrt(np.stack([area * aspect, area / aspect], axis=1)).clip(max=1)
    crops = np.zeros((N_CROPS, 2, 3), dtype=np.float32)
    crops[:, 0, 0] = sides[:, 0] * generator.choice([-1, 1], N_CROPS)
    crops[:, 1, 1] = sides[:, 1]
    crops[:, :, 2] = (1 - sides) * generator.uniform(-1, 1, (N_CROPS, 2))
    return torch.from_numpy(crops).to(device)
