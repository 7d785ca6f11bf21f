"""ReBias and its baselines. Each trains beside a second model whose architecture can see only the bias.

Features are what enters a model's last linear layer, so any classifier that ends in one can take either part. HSIC and
HEX's projection are taken in float32 over the batch of all processes, which gradient accumulation does not enlarge. By
default the biased model suits the `--model`:

- `convnet` (as published for Biased MNIST) and `convnet-small` (for a CPU) get `convnet-1x1`, which sees colour.
- `resnet18-scratch` and pretrained image models get `bagnet18`, which sees 5x5 pixels.
- `resnet3d` and `resnet3d-small` get `resnet3d-per-frame`, which sees no motion.
- Pretrained text models get `bag-of-words`, which sees no order.

Those four are `--model` names too, and `biased_model=same` is a new copy of the main architecture, for ablations.
Unlike in the published code, part of each training split is held out for validation, and random crops keep at least
half of an image.
"""

from dataclasses import dataclass
from typing import Any, Literal

from hf_margctrl.errors import unknown
from hf_margctrl.methods.declaration import UNCOMPILED, MethodConfig, Regime, declare, hyperparameter

BAHNG = "Bahng et al. 2020"
BIASED_MODELS = ("auto", "convnet-1x1", "bagnet18", "resnet3d-per-frame", "bag-of-words", "same")
# A new network needs a larger step than a pretrained one.
_PRESETS: dict[Regime, dict[str, Any]] = {
    "image": UNCOMPILED | {"biased_learning_rate": 1e-3},
    "text": {"biased_learning_rate": 1e-2},
    "scratch": UNCOMPILED,
}


@dataclass(frozen=True, kw_only=True)
class BiasedConfig(MethodConfig):
    biased_model: str = hyperparameter("auto", f"the network that sees only the bias: {', '.join(BIASED_MODELS)}")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.biased_model.split(","):
            if name.strip() not in BIASED_MODELS:
                raise unknown("biased_model", name.strip(), BIASED_MODELS)


@dataclass(frozen=True, kw_only=True)
class BiasedBranchConfig(MethodConfig):
    """How whatever trains beside the main model is optimised."""

    biased_learning_rate: float | None = hyperparameter(None, "of the biased side (none: the run's)", above=0)
    biased_max_grad_norm: float | None = hyperparameter(
        None, "clips the biased side's gradient (none: the run's; 0: never)", at_least=0
    )


@declare(
    "rebias",
    "makes the features independent of a biased model's, by HSIC",
    paper=BAHNG,
    reads_raw_inputs=True,
    presets=_PRESETS,
)
class ReBiasConfig(BiasedBranchConfig, BiasedConfig):
    """The biased model steps on CE - biased_hsic_weight * HSIC, then the main model on CE + hsic_weight * HSIC.

    It takes several biased models, as in `convnet-1x1,bagnet18`. Median widths are taken from each batch, not once an
    epoch as published, and each stays with its own network. The commands use a fixed width of 1 for the convnets and
    the full-size 3D ResNets. A fixed width should be near the features' scale, which `training_log` records with both
    losses and gradient norms: far from it HSIC is 0, and ReBias is plain training.

    Three guards keep it finite. Kernels are float32, on centred features, since large ones overflow half precision.
    Widths are at least 0.01, since features may coincide. The median has a gradient, so shrinking the features gains
    nothing. A value that is still not finite stops the run, and the last good checkpoint is kept.
    """

    pretrain_epochs: float = hyperparameter(0.0, "how long the biased model first trains alone", at_least=0)
    hsic_weight: float = hyperparameter(
        1.0, "pushes the main model's features away from the biased model's", search=[1.0, 3.0, 10.0], at_least=0
    )
    biased_hsic_weight: float = hyperparameter(1.0, "makes the biased model's features follow them", at_least=0)
    kernel_width: float | Literal["median"] = hyperparameter(
        "median", "a number, or median for each model's median distance in the batch", above=0
    )
    estimator: str = hyperparameter("unbiased", "of HSIC: unbiased or biased", choices=["unbiased", "biased"])

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.kernel_width, str) and self.kernel_width != "median":
            raise unknown("kernel_width", self.kernel_width, ["median", "a number"])


@declare(
    "rubi",
    "masks the logits with a biased model's prediction while training",
    paper="Cadene et al. 2019",
    module="trainers.methods.ensembles",
    reads_raw_inputs=True,
    presets=_PRESETS,
)
class RUBiConfig(BiasedBranchConfig, BiasedConfig):
    """CE(main * sigmoid(mask)) + CE(mask), where the mask is a linear map of the biased model's features.

    That map is trained, where the code published with ReBias leaves it random.
    """

    pretrain_epochs: float = hyperparameter(0.0, "how long the biased model first trains alone", at_least=0)


@declare(
    "learned-mixin",
    "trains in a gated ensemble with a biased model",
    paper="Clark et al. 2019",
    module="trainers.methods.ensembles",
    reads_raw_inputs=True,
    presets=_PRESETS,
)
class LearnedMixinConfig(BiasedBranchConfig, BiasedConfig):
    """CE(main + gate * biased) + entropy_weight * entropy(gate * biased), with the biased model trained first.

    The gate is trained, where the code published with ReBias leaves it random.
    """

    pretrain_epochs: float = hyperparameter(5.0, "how long the biased model trains, before the main one", at_least=0)
    entropy_weight: float = hyperparameter(0.36, "keeps the biased model in use", search=[0.0, 0.1, 0.36], at_least=0)


@declare(
    "hex",
    "projects an image's texture out of the logits while training",
    paper="Wang et al. 2019",
    reads_raw_inputs=True,
    presets=_PRESETS | {"text": {}},
)
class HEXConfig(BiasedBranchConfig):
    """CE on what is left of the logits once those of a grey-level co-occurrence feature are projected out.

    It takes images only. Its normalisation over the batch is folded into the saved head, so a prediction does not
    depend on its batch.
    """

    grey_levels: int = hyperparameter(128, "of the co-occurrence matrix", at_least=2, at_most=256)
    texture_features: int = hyperparameter(32, "the size of the texture feature", at_least=1)
    ridge: float = hyperparameter(1e-4, "steadies the projection", above=0)


# The others extend its config, but it is listed after them.
declare(
    "biased",
    "trains the biased model in the main one's place, to show what the bias alone gives",
    paper=BAHNG,
    module="trainers.methods.two_models",
    title="Biased model",
    reads_raw_inputs=True,
)(BiasedConfig)
