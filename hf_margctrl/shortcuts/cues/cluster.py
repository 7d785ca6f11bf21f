"""A cluster of a model's own features, such as a style or a speaker, that rows of any class can be in."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from hf_margctrl.data.values import to_numpy
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.models.linear.components import Components
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.sample import Sample


class ClusterCue(Cue, stored_as="slice"):
    """The rows whose nearest of the `centres` has this `cluster` as its number, counted round in `n_clusters`."""

    origin: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    cluster: int
    model: str | None = None  # where the model that was audited is, if known
    n_clusters: int | None = None
    kinds, noun = ("slice",), "a cluster of rows"

    @classmethod
    def propose(cls, sample: Sample) -> Iterator[Cue]:
        """Not in text, where the words say more."""
        if sample.is_text or sample.labels is None or (features := _features(sample, None)) is None:
            return
        from hf_margctrl.shortcuts.clusters import find_clusters, nearest_cell_rule  # late: scipy is slow to import

        components, classes, number = Components.of(features), codes_of(sample.labels), 0
        points = components(features)
        for found in find_clusters(points, classes, 0, of_a_classifier=True, must_tell=False):
            axes, centres = nearest_cell_rule(points, classes, found.values)
            rule = components.centre, (components.axes[:, : len(axes)] @ axes).astype(np.float32), centres
            for cluster in range(n_clusters := int(found.values.max()) + 1):
                number += 1
                yield cls("slice", f"feature cluster {number}", f"slice {number}", *rule, cluster, None, n_clusters)

    def holds(self, sample: Sample) -> np.ndarray:
        from hf_margctrl.shortcuts.clusters import nearest

        if (features := _features(sample, self.model)) is None or features.shape[1] != len(self.origin):
            raise InputError(
                f"The shortcut ({self.name}) is a region of another model's features. Repair the model that was "
                "audited, or name the stored audit, as in found:runs/audit#1."
            )
        centres = self.centres + self.origin @ self.axes
        return nearest(features, self.axes, centres) % (self.n_clusters or len(centres)) == self.cluster


def _features(sample: Sample, model: str | None) -> np.ndarray | None:
    return sample.derived(_read_features, model)


def _read_features(sample: Sample, model: str | None) -> np.ndarray | None:
    """Without a model's features, vectors are their own."""
    if not sample.modality.columns:  # a table's features are its columns, which are tried by name
        return None
    if (features := sample.features_under(model)) is not None or "inputs" not in sample.input_columns:
        return features
    try:
        return to_numpy(pc.list_flatten(sample.read(sample.every_row, ["inputs"])["inputs"])).reshape(sample.size, -1)
    except ValueError:  # some are missing or of another length, which scoring predictions does not mind
        return None
