"""The baselines that change how much each class or group counts: reweighting, subsampling and GroupDRO.

RWY and RWG draw with replacement, as many rows an epoch as there are. SUBY and SUBG choose their rows once, from the
seed, and an epoch visits only those, so give them more epochs. Overlapping groups count as label x (any attribute, or
none).
"""

from typing import Any

from hf_margctrl.methods.declaration import MethodConfig, Regime, declare, hyperparameter

IDRISSI = "Idrissi et al. 2022"
# Once rare rows count for much, a head needs a strong penalty, or it learns them by heart.
CAUTIOUS_HEAD = {"learning_rate": 1e-3, "weight_decay": 0.3}


def own_sampling(**presets: dict[str, Any]) -> dict[Regime, dict[str, Any]]:
    """Presets by regime for a method that decides how often rows are drawn, which class balancing would distort."""
    regimes: tuple[Regime, ...] = ("head", "image", "text", "scratch")
    return {regime: {"balance": "none"} | presets.get(regime, {}) for regime in regimes}


@declare(
    "rwy", "draws each class equally often", paper=IDRISSI, module="trainers.methods.balancing", presets=own_sampling()
)
class RWYConfig(MethodConfig):
    """Class reweighting has no hyperparameters."""


@declare(
    "rwg",
    "draws each group equally often",
    paper=IDRISSI,
    module="trainers.methods.balancing",
    needs="training groups",
    presets=own_sampling(head=CAUTIOUS_HEAD),
)
class RWGConfig(MethodConfig):
    """Group reweighting has no hyperparameters."""


@declare(
    "suby",
    "cuts every class to the size of the smallest",
    paper=IDRISSI,
    module="trainers.methods.balancing",
    presets=own_sampling(),
)
class SUBYConfig(MethodConfig):
    """Class subsampling has no hyperparameters."""


@declare(
    "subg",
    "cuts every group to the size of the smallest",
    paper=IDRISSI,
    module="trainers.methods.balancing",
    needs="training groups",
    # An epoch over the subsample may be only a few steps.
    presets=own_sampling(head={"num_train_epochs": 100, "weight_decay": 0.3}, image={"num_train_epochs": 40}),
)
class SUBGConfig(MethodConfig):
    """Group subsampling has no hyperparameters."""


@declare(
    "group-dro",
    "moves weight to the groups with the highest loss",
    paper="Sagawa et al. 2020",
    needs="training groups",
    several_labels="together",
    presets=own_sampling(head=CAUTIOUS_HEAD | {"size_adjustment": 2.0}),
)
class GroupDROConfig(MethodConfig):
    """At each step a group's weight grows by exp(step_size * (its mean loss + size_adjustment / sqrt(its size))).

    Groups are drawn equally often, and the loss is the weighted sum of their means. `trainer.group_weights.weights`
    holds the weights. Processes pool their means. Under gradient accumulation each batch moves the weights by its share
    of `step_size`, which is close to one large batch but not equal to it.
    """

    step_size: float = hyperparameter(
        0.01, "how fast weight moves to the groups with the highest loss", search=[0.001, 0.01, 0.1], at_least=0
    )
    size_adjustment: float = hyperparameter(
        0.0, "favours small groups, whose training loss flatters them most", search=[0.0, 1.0, 2.0], at_least=0
    )
    overlap: str = hyperparameter(
        "refuse",
        "what to do with overlapping groups: refuse them, or train on label x (any attribute, or none)",
        choices=["refuse", "any"],
    )


@declare(
    "logit-adjustment",
    "adds what the attribute tells of the label to the logits, in the loss alone",
    title="Logit adjustment",
    paper="Menon et al. 2021; Liu et al. 2023",
    needs="training groups",
    several_labels="together",
    presets=own_sampling(head=CAUTIOUS_HEAD),
)
class LogitAdjustmentConfig(MethodConfig):
    """The loss sees logits + log p(class) + strength * (log p(class | attribute) - log p(class)).

    The probabilities are counted on the training split, so the model gains nothing by learning the attribute.
    Predictions use the plain logits, as a margin loss does, and need no attribute. No row is repeated and classes come
    out balanced, so it takes no `--balance`.
    """

    strength: float = hyperparameter(1.0, "1 balances the groups, 0 only the classes", search=[1.0, 0.7], at_least=0)
