"""What the tests of the baselines share."""

import numpy as np
import torch
from transformers import PrinterCallback, TrainerCallback

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.methods import METHODS
from hf_margctrl.metrics.attributes import Attributes
from tests import tiny

BASELINES = ["rwy", "rwg", "suby", "subg", "group-dro", "logit-adjustment", "jtt", "cnc", "lff", "xrm", "dfr", "afr"]
# Only to save time.
QUICK = {"afr": {"refit_steps": 20}, "dfr": {"l1_penalty": 1.0, "subsamples": 2}}


def rows(inputs, labels, places=None):
    attributes = None if places is None else Attributes.from_columns({"place": places})
    return Rows(VectorInputs(np.array(inputs)), np.arange(len(labels)), np.array(labels), attributes)


def shortcut(n_rows=96, agreement=0.8, shares=(0.5, 0.5), seed=0):
    """For each class one loud input that marks the place, and one quiet, noisy input that marks the label."""
    generator, n_classes = np.random.default_rng(seed), len(shares)
    labels = generator.choice(n_classes, n_rows, p=shares)
    places = np.where(generator.random(n_rows) < agreement, labels, (labels + 1) % n_classes)
    marks = np.eye(n_classes) - 1 / n_classes
    noise = generator.normal(size=(2, n_rows, n_classes))
    return rows(np.hstack([3 * marks[places] + 0.1 * noise[0], marks[labels] + 0.5 * noise[1]]), labels, places)


def build(name, folder, *, config=None, arguments=None, **options):
    method = METHODS[name]
    defaults = {"model": tiny.vector_model(), "train_dataset": shortcut(), "eval_dataset": shortcut(48, 0.5, seed=1)}
    trainer = method.trainer_class()(
        args=tiny.arguments(
            folder, **{"per_device_train_batch_size": 16, "per_device_eval_batch_size": 512} | (arguments or {})
        ),
        method_config=method.config(**QUICK.get(name, {}) | (config or {})),
        **defaults | options,
    )
    trainer.pop_callback(PrinterCallback)
    return trainer


def trained(*args, **kwargs):
    trainer = build(*args, **kwargs)
    trainer.train()
    return trainer


def linear_model(weight):
    """One logit: the inputs times `weight`."""
    model = tiny.vector_model(1, len(weight))
    model.classifier.weight.data = torch.tensor([weight])
    return model


def assert_same_weights(model, other, tolerance=0.0):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=tolerance)


class StopAt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            raise KeyboardInterrupt
