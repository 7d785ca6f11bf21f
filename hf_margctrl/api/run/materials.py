"""What the search for cures needs of a run: its rows, and ways to run its model on edited ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.rows import rows_from
from hf_margctrl.data.task import Task
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.inference import head_reads_features
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cures import can_be_removed, processor_without
from hf_margctrl.shortcuts.sample import Sample, sample_of
from hf_margctrl.trainers.auto.materials import Materials


def samples_of(
    task: Task, advisers: Advisers, given: Network | None = None, trust_remote_code: bool = False
) -> dict[str, Sample]:
    """A cluster is read under the model that it names, or else the `given` one."""

    @cache
    def features_under(split: str, model: str | None) -> np.ndarray | None:
        network = Network.load(model, trust_remote_code=trust_remote_code) if model else given
        return network.outputs(task, split, with_features=True).features if network else None

    samples = {
        name: replace(sample_of(task, name, advisers), features_under=partial(features_under, name))
        for name in task.splits
    }
    if not task.is_labelled:  # the model's own answers
        samples = {name: replace(sample, labels=task.labels(name)) for name, sample in samples.items()}
    return samples


def materials_for(prepared: Prepared, options: RunOptions) -> Materials:
    task, is_frozen = prepared.task, prepared.mode == "frozen"
    has_features = is_frozen or head_reads_features(prepared.example_model, prepared.splits["train"])
    fine_tuning = prepared.fine_tuning if has_features else None
    # So that the given model runs once over a row, whatever asks for it.
    caches = prepared.keeps_head and not is_frozen and has_features and not fine_tuning
    cached = (lambda rows: prepared.frozen.raw_features(prepared.frozen.rows(rows))) if caches else None
    # A benchmark's other columns may restate its groups, and groups are never trained on.
    hidden = options.samples["train"].columns if task.has_own_groups else task.group_columns
    samples = {name: replace(sample, ignored=[*sample.ignored, *hidden]) for name, sample in options.samples.items()}
    processor = prepared.blueprint.processor
    without = cache(partial(processor_without, processor))

    def rows_of(inputs: list[Inputs], removed: Sequence[Cue]) -> Rows:
        return prepared.rows(rows_from(task.modality, inputs, without(tuple(removed)), prepared.max_length))

    return Materials(
        samples=samples,
        rows_of=rows_of,
        can_remove=lambda cue: options.may_remove and can_be_removed(cue, processor, samples["train"]),
        cached_features=fine_tuning.initial_features if fine_tuning else cached,
        is_rounded=prepared.is_rounded,
        most_tokens=prepared.max_length or getattr(processor, "model_max_length", None),
        named=options.named,
        spared=options.spared,
        repairs=prepared.keeps_head,
        starts_fitted=prepared.fits_head,
        is_labelled=task.is_labelled,
    )
