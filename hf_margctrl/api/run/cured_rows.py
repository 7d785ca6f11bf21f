"""A margin loss with named shortcuts, which trains on the cured rows and makes no search."""

from dataclasses import replace

import numpy as np

from hf_margctrl.api.grouping import group_columns_for
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.plan import RunPlan
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.data.rows import rows_from
from hf_margctrl.errors import InputError
from hf_margctrl.methods.choice import Choice, choose
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.shortcuts.cures import can_be_removed, donors_of, processor_without, randomised


def trains_on_cured_rows(choice: Choice) -> bool:
    """Not ERM, which stays the baseline that has the shortcut. To any other method a cue is its groups."""
    return choice.method is choice.loss and choice.name != "erm"


def with_cures(prepared: Prepared, plan: RunPlan, options: RunOptions) -> RunPlan:
    """Changes the prepared rows. A cue that cannot be edited turns the plan into logit adjustment with its loss."""
    sample, processor = options.samples["train"], prepared.blueprint.processor
    pieces = [piece for cue in options.named or () for piece in cue.pieces()]
    removed = [cue for cue in pieces if can_be_removed(cue, processor, sample)]
    moved = [cue for cue in pieces if cue not in removed and cue.can_be_moved(sample)]
    adjusted = [cue for cue in pieces if cue not in (*removed, *moved)]
    if adjusted and plan.choice.method.extends:
        raise InputError(
            f"The shortcut ({adjusted[0].name}) cannot be edited out for {plan.choice.name}. Derive that from "
            "LogitAdjustmentTrainer, or name the column in --group_columns."
        )
    if removed:
        prepared.read_with(processor := processor_without(processor, removed))
    rows = prepared.splits["train"]
    if moved:
        donors = donors_of(moved, sample, sample.size, np.random.default_rng(plan.arguments["seed"]))
        edited = randomised(moved, sample, sample.every_row, donors)
        made = prepared.rows(rows_from(prepared.task.modality, edited, processor, prepared.max_length))
        rows = replace(rows, inputs=made.inputs, positions=made.positions)
    if adjusted:
        rows = replace(rows, attributes=Attributes.from_columns(group_columns_for(adjusted, sample)))
        plan = replace(plan, choice=choose(plan.choice.name, "logit-adjustment"), balance="none")
    prepared.splits = prepared.splits | {"train": rows}
    return plan
