"""The baselines that change how much each class or group counts: reweighting, subsampling and GroupDRO."""

from dataclasses import dataclass
from typing import Any

from hf_margctrl.methods.declaration import Method, MethodConfig, Regime, hyperparameter

IDRISSI = "Idrissi et al. 2022"
# Once rare rows count for much, a head needs a strong penalty, or it learns them by heart.
CAUTIOUS_HEAD = {"learning_rate": 1e-3, "weight_decay": 0.3}


def own_sampling(**presets: dict[str, Any]) -> dict[Regime, dict[str, Any]]:
    """Presets by regime for a method that decides how often rows are drawn, which class balancing would distort."""
    regimes: tuple[Regime, ...] = ("head", "image", "text", "scratch")
    return {regime: {"balance": "none"} | presets.get(regime, {}) for regime in regimes}


@dataclass(frozen=True, kw_only=True)
class RWYConfig(MethodConfig):
    """Class reweighting has no hyperparameters."""


@dataclass(frozen=True, kw_only=True)
class RWGConfig(MethodConfig):
    """Group reweighting has no hyperparameters."""


@dataclass(frozen=True, kw_only=True)
class SUBYConfig(MethodConfig):
    """Class subsampling has no hyperparameters."""


@dataclass(frozen=True, kw_only=True)
class SUBGConfig(MethodConfig):
    """Group subsampling has no hyperparameters."""


@dataclass(frozen=True, kw_only=True)
class GroupDROConfig(MethodConfig):
    """At each step a group's weight grows by exp(step_size * (its mean loss + size_adjustment / sqrt(its size)))."""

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


@dataclass(frozen=True, kw_only=True)
class LogitAdjustmentConfig(MethodConfig):
    """The loss sees logits + log p(class) + strength * (log p(class | attribute) - log p(class))."""

    strength: float = hyperparameter(1.0, "1 balances the groups, 0 only the classes", search=[1.0, 0.7], at_least=0)


BALANCING = [
    Method(
        name="rwy",
        title="RWY",
        summary="draws each class equally often",
        paper=IDRISSI,
        trainer="hf_margctrl.trainers.methods.balancing:RWYTrainer",
        config=RWYConfig,
        presets=own_sampling(),
    ),
    Method(
        name="rwg",
        title="RWG",
        summary="draws each group equally often",
        paper=IDRISSI,
        trainer="hf_margctrl.trainers.methods.balancing:RWGTrainer",
        config=RWGConfig,
        needs="training groups",
        presets=own_sampling(head=CAUTIOUS_HEAD),
    ),
    Method(
        name="suby",
        title="SUBY",
        summary="cuts every class to the size of the smallest",
        paper=IDRISSI,
        trainer="hf_margctrl.trainers.methods.balancing:SUBYTrainer",
        config=SUBYConfig,
        presets=own_sampling(),
    ),
    Method(
        name="subg",
        title="SUBG",
        summary="cuts every group to the size of the smallest",
        paper=IDRISSI,
        trainer="hf_margctrl.trainers.methods.balancing:SUBGTrainer",
        config=SUBGConfig,
        needs="training groups",
        # An epoch over the subsample may be only a few steps.
        presets=own_sampling(head={"num_train_epochs": 100, "weight_decay": 0.3}, image={"num_train_epochs": 40}),
    ),
    Method(
        name="group-dro",
        title="GroupDRO",
        summary="moves weight to the groups with the highest loss",
        paper="Sagawa et al. 2020",
        trainer="hf_margctrl.trainers.methods.group_dro:GroupDROTrainer",
        config=GroupDROConfig,
        needs="training groups",
        presets=own_sampling(head=CAUTIOUS_HEAD | {"size_adjustment": 2.0}),
    ),
    Method(
        name="logit-adjustment",
        title="Logit adjustment",
        summary="adds what the attribute tells of the label to the logits, in the loss alone",
        paper="Menon et al. 2021; Liu et al. 2023",
        trainer="hf_margctrl.trainers.methods.logit_adjustment:LogitAdjustmentTrainer",
        config=LogitAdjustmentConfig,
        needs="training groups",
        presets=own_sampling(head=CAUTIOUS_HEAD),
    ),
]
