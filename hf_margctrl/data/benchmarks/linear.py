"""The linear perception task of Puli et al. (2023), equation 1."""

import numpy as np
import pyarrow as pa

from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.source import Source
from hf_margctrl.errors import InputError

MOST_VALUES = 100_000_000


def generate_linear(
    n: int = 1000, d: int = 300, rho: float = 0.9, scale: float = 10.0, seed: int | np.random.Generator = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows x = [scale * z, y, noise] of `d` values, their labels y and their shortcuts z.

    y is -1 or 1 with equal odds, and z equals y with probability `rho`. `scale` is the paper's B: it causes the
    effect, so x must not be standardised.
    """
    random = np.random.default_rng(seed)
    y = random.choice([-1, 1], size=n)
    z = np.where(random.random(n) < rho, y, -y)
    x = np.column_stack([scale * z, y, random.standard_normal((n, d - 2))])
    return x.astype(np.float32), y, z


def load(
    request: Request, *, d: int = 300, n: int = 1000, rho: float = 0.9, test_rho: float = 0.1, scale: float = 10.0
) -> Source:
    if request.data_dir:
        raise InputError("The linear task is generated and has no --data_dir. Name the benchmark with --dataset.")
    if d < 2 or n < 2 or n * d > MOST_VALUES or not (0 <= rho <= 1 and 0 <= test_rho <= 1):
        raise InputError(
            f"--dataset_config needs d and n of at least 2, n x d of at most {MOST_VALUES:,}, and rho and test_rho "
            "from 0 to 1."
        )
    rhos = {"train": rho, "validation": rho, "test": test_rho}
    tables = {}
    generators = np.random.default_rng(request.split_seed).spawn(3)
    for (split, agreement), random in zip(rhos.items(), generators, strict=True):
        x, y, z = generate_linear(n, d, agreement, scale, random)
        inputs = pa.FixedSizeListArray.from_arrays(x.ravel(), d)
        tables[split] = pa.table({"inputs": inputs, "label": (y + 1) // 2, "shortcut": z})
    return Source(tables=tables, group_columns=["shortcut"], value_names={"label": ["-1", "1"]})
