"""Correct-n-Contrast: contrastive batches, built on an attribute that a first stage infers."""

import logging
from typing import Any

import numpy as np
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.losses.contrastive import block_contrastive_loss
from hf_margctrl.models.heads import find_head, logits_of, trains_features
from hf_margctrl.trainers.base import GroupTrainer, Inputs
from hf_margctrl.trainers.methods.stages import TwoStageTrainer
from hf_margctrl.trainers.support.features import training_pass
from hf_margctrl.trainers.support.sampling import EpochSampler, SamplingPlan, data_seed

logger = logging.getLogger(__name__)

SETS_IN_A_BLOCK = 4


def cluster_labels(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Cut the rows into one cluster for each class, and name the clusters so as to agree most with the labels."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    classes, numbers = np.unique(labels, return_inverse=True)
    clusters = KMeans(len(classes), n_init=3, random_state=seed).fit_predict(normalize(features))
    shared = np.zeros((len(classes), len(classes)))
    np.add.at(shared, (clusters, numbers), 1)
    return classes[linear_sum_assignment(shared, maximize=True)[1]][clusters]


class BlockSampler(EpochSampler):
    """Blocks of four sets, for one class after another. An epoch has as many batches as it would without blocks.

    With y the block's class and a row written as (label, inferred attribute), the sets are anchors (y, y), positives
    (y, not y), negatives (not y, y) and negatives (z, z), where z is the first positive's attribute. A set without
    such rows takes any rows of the class, or any of the other classes.
    """

    def __init__(self, labels: np.ndarray, inferred: np.ndarray, set_size: int, batch_size: int, seed: int) -> None:
        super().__init__(SamplingPlan(np.arange(len(labels))), batch_size, seed)
        self.inferred, self.set_size, self.classes = inferred, set_size, np.unique(labels)
        self._row_labels = labels
        self._pools: dict[tuple[int, bool, bool], np.ndarray] = {}

    def __len__(self) -> int:
        return max(super().__len__(), self.batch_size)

    def order(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng([self.seed, epoch])
        n_blocks = len(self) // (SETS_IN_A_BLOCK * self.set_size)
        turns = np.arange(epoch * n_blocks, (epoch + 1) * n_blocks) % len(self.classes)
        return np.concatenate([self._block(label, generator) for label in self.classes[turns]])

    def _block(self, label: int, generator: np.random.Generator) -> np.ndarray:
        def draw(pool: np.ndarray, of_class: bool) -> np.ndarray:
            if not len(pool):
                pool = np.flatnonzero((self._row_labels == label) == of_class)
            return generator.choice(pool, self.set_size, replace=len(pool) < self.set_size)

        anchors = draw(self._pool(label, has_label=True, has_attribute=True), True)
        positives = draw(self._pool(label, has_label=True, has_attribute=False), True)
        negatives = draw(self._pool(label, has_label=False, has_attribute=True), False)
        other = self.inferred[positives[0]]
        like_positive = self._pool(other, has_label=True, has_attribute=True) if other != label else anchors[:0]
        return np.concatenate([anchors, positives, negatives, draw(like_positive, False)])

    def _pool(self, label: int, *, has_label: bool, has_attribute: bool) -> np.ndarray:
        key = label, has_label, has_attribute
        if key not in self._pools:
            fits = ((self._row_labels == label) == has_label) & ((self.inferred == label) == has_attribute)
            self._pools[key] = np.flatnonzero(fits)
        return self._pools[key]


class CnCTrainer(TwoStageTrainer):
    """Aligns the features of rows that share a label but not an inferred attribute. See `CnCConfig`."""

    method_name = "cnc"

    def check_data(self) -> None:
        super().check_data()
        find_head(self.model)
        if self._rows_per_process % SETS_IN_A_BLOCK:
            raise InputError(
                f"CnC's batches are made of {SETS_IN_A_BLOCK} equal sets, and {self._rows_per_process} rows are not. "
                f"Make per_device_train_batch_size a multiple of {SETS_IN_A_BLOCK}."
            )
        if self.balance == "group":
            raise InputError("CnC builds its own batches, which cannot also balance groups. Leave out balance.")

    @property
    def set_size(self) -> int:
        """The largest that is allowed and fills each process's batch with whole blocks."""
        most = max(self._rows_per_process // SETS_IN_A_BLOCK, 1)
        return max(size for size in range(1, self.method_config.set_size + 1) if most % size == 0)

    def stage_purpose(self) -> str:
        return self.method_config.infer_by

    def read_stage(self, stage: GroupTrainer) -> dict[str, np.ndarray]:
        if self.method_config.infer_by == "predictions":
            return super().read_stage(stage)
        _, features = stage.logits_and_features(stage.train_rows)
        return {"predictions": cluster_labels(features, stage.train_rows.known_labels, self.args.seed)}

    def training_sampler(self) -> BlockSampler:
        self.first_stage_mistakes()
        if not trains_features(self.model):
            logger.info("Only the head is trained, so CnC's batches apply but its contrastive term does not.")
        labels, inferred = self.train_rows.known_labels, self.first_stage["predictions"]
        return BlockSampler(labels, inferred, self.set_size, self.total_batch_size, data_seed(self.args))

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        config = self.method_config
        outputs, features = training_pass(self.model, model, batch.inputs)
        loss = self.example_losses(logits_of(outputs), batch.labels).mean()
        if not features.requires_grad:
            return (loss, outputs) if return_outputs else loss
        blocks = features.reshape(-1, SETS_IN_A_BLOCK, self.set_size, features.shape[-1])
        contrast = block_contrastive_loss(blocks, config.contrastive_temperature).mean()
        loss = config.contrastive_weight * contrast + (1 - config.contrastive_weight) * loss
        return (loss, outputs) if return_outputs else loss

    def method_details(self) -> dict[str, Any]:
        return super().method_details() | {"set_size": self.set_size, "contrastive_term": trains_features(self.model)}

    @property
    def _rows_per_process(self) -> int:
        return self.total_batch_size // self.args.world_size
