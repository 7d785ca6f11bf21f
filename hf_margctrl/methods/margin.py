"""Plain training and the four margin losses.

The margin m is the true class's logit less the log-sum-exp of the others, so log(1 + exp(-m)) is the cross-entropy.
With two classes m is the paper's y f(x), and its targets for the logit are `target_margin=-gamma_minus,gamma_plus`.

On a pretrained model the presets follow one rule: the loss is lowest at a margin of about 2.5 in every class, and
classes are balanced if one is under 90% of the mean size, since equal margins would favour the common one. Tighter
margins cost accuracy wherever the features cannot get every row right. Any `--hp` of the loss turns the preset off.
"""

from hf_margctrl.methods.declaration import ByFrequency, MethodConfig, PerClass, declare, hyperparameter

PULI = "Puli et al. 2023"
# The paper's grid of logit targets: a common class at -1, 0 or 1 and a rare one at 1 to 3, written as margins.
TARGET_MARGINS = [0.0, *(ByFrequency(common, rare) for common in (1.0, 0.0, -1.0) for rare in (1.0, 2.0, 2.5, 3.0))]


@declare("erm", "plain cross-entropy", paper="Vapnik 1991", margin_loss="log_loss")
class ERMConfig(MethodConfig):
    """Plain cross-entropy has no hyperparameters."""


@declare(
    "sd",
    "spectral decoupling: a squared penalty on the margin",
    paper=f"Pezeshki et al. 2021; {PULI}",
    margin_loss="spectral_decoupling",
    when_pretrained={"penalty": 0.015},
)
class SDConfig(MethodConfig):
    """log(1 + exp(-m)) + penalty * (m - target_margin)^2

    With one target of 0 this is the loss in Pezeshki et al.'s code. With class targets, that code averages the penalty
    within each class and adds the averages, whereas here every row counts alike.
    """

    penalty: PerClass = hyperparameter(0.1, "how hard margins are pulled to their target", search=[0.1], at_least=0)
    target_margin: PerClass = hyperparameter(0.0, "where each class's margins are pulled", search=TARGET_MARGINS)


@declare(
    "sigma-damp",
    "damps large margins with a sigmoid",
    title="Sigma-damp",
    paper=PULI,
    margin_loss="sigma_damp",
    when_pretrained={"temperature": 2.0},
)
class SigmaDampConfig(MethodConfig):
    """log(1 + exp(-m * sigmoid(-m / temperature))), or with `class_scale` the paper's class-dependent form.

    That form is log(1 + exp(-class_scale * c * m * sigmoid(-c * m / temperature))), with c = 1.278.
    """

    temperature: PerClass = hyperparameter(1.0, "moves the margin at which the loss is lowest", above=0)
    class_scale: PerClass | None = hyperparameter(
        None,
        "each class's steepness; when set, the loss is lowest at a margin equal to the temperature",
        search=[None, 2.0, ByFrequency(1.0, 2.0), ByFrequency(1.0, 4.0), ByFrequency(2.0, 4.0)],
        above=0,
    )


@declare(
    "sigma-stitch",
    "mirrors the loss past a chosen margin",
    title="Sigma-stitch",
    paper=PULI,
    margin_loss="sigma_stitch",
    when_pretrained={"turning_margin": 2.5},
)
class SigmaStitchConfig(MethodConfig):
    """log(1 + exp(-class_scale * min(m, 2 * turning_margin - m)))"""

    turning_margin: PerClass = hyperparameter(1.0, "the margin past which the loss rises again", above=0)
    class_scale: PerClass = hyperparameter(
        1.0,
        "each class's steepness",
        search=[1.0, *(ByFrequency(low, high) for low in (1.0, 2.0) for high in (2.0, 4.0, 8.0, 12.0) if high > low)],
        above=0,
    )


@declare(
    "marg-log",
    "a logarithmic penalty on the margin",
    title="Marg-log",
    paper=PULI,
    margin_loss="marg_log",
    when_pretrained={"penalty": 0.1},
)
class MargLogConfig(MethodConfig):
    """log(1 + exp(-m)) + penalty * log(1 + (m - target_margin)^2)"""

    penalty: PerClass = hyperparameter(0.1, "how hard margins are pulled to their target", search=[0.1], at_least=0)
    target_margin: PerClass = hyperparameter(0.0, "where each class's margins are pulled", search=TARGET_MARGINS)
