"""Principal components of features. Nothing here imports torch."""

from dataclasses import dataclass

import numpy as np

from hf_margctrl.data.row_cache import in_blocks

MOST_COMPONENTS = 512
MOST_ROWS_IN_MEMORY, ROWS_FOR_COMPONENTS = 100_000, 50_000


@dataclass(frozen=True)
class Components:
    """Principal components, on one common scale, so that one range of penalties suits every backbone."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, is_centred: bool = True) -> "Components":
        """The features of pairs of answers are not centred: their mean is what sets the chosen ones apart."""
        if len(features) > MOST_ROWS_IN_MEMORY:
            features = features[np.sort(np.random.default_rng(0).permutation(len(features))[:ROWS_FOR_COMPONENTS])]
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32) * is_centred
        centred = features - centre
        variances, axes = np.linalg.eigh(centred.T @ centred / len(features))
        scale = float(np.sqrt(max(variances.mean(), 0))) or 1.0
        return cls(centre, axes[:, ::-1][:, :MOST_COMPONENTS] / scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return in_blocks(lambda block: (block - self.centre) @ self.axes, features)
