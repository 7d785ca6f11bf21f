"""The baselines that find the hard rows with a second model: JTT, CnC, LfF and XRM.

The first stage of JTT, CnC and XRM trains a copy of the initial model with cross-entropy and the run's optimiser, and
sees no groups. `max_steps` caps it too. The second starts from the initial weights again. If the first makes no mistake
the run stops, because the second would be plain training. Mistakes are found in evaluation mode, without the commands'
augmentation, though a random transform on your own dataset still applies.

A first stage saves checkpoints when the run does. Its result is stored in `output_dir/_stage-KEY` and in every
checkpoint, under a key of the data, the initial weights, the seed and its settings. Trainers with the same `stages_dir`
share equal first stages, as a sweep's trials do.
"""

from dataclasses import dataclass

from hf_margctrl.methods.baselines_balancing import CAUTIOUS_HEAD, own_sampling
from hf_margctrl.methods.declaration import UNCOMPILED, MethodConfig, declare, hyperparameter


@dataclass(frozen=True, kw_only=True)
class FirstStageConfig(MethodConfig):
    first_stage_epochs: float = hyperparameter(1.0, "how long the first stage trains", search=[1.0, 2.0], above=0)
    first_stage_learning_rate: float | None = hyperparameter(
        None, "the first stage's learning rate, if not that of the run", above=0
    )
    first_stage_weight_decay: float | None = hyperparameter(
        None, "the first stage's weight decay, if not that of the run", at_least=0
    )


@declare(
    "jtt",
    "trains twice, the second time upweighting the first model's mistakes",
    paper="Liu et al. 2021",
    presets=own_sampling(head=CAUTIOUS_HEAD | {"first_stage_weight_decay": 1.0}, text={"upweight": 6.0}),
)
class JTTConfig(FirstStageConfig):
    """Train briefly, then start again and draw the rows that were misclassified `upweight` times as often.

    The paper repeats those rows instead, which gives the same mixture in a longer epoch.
    """

    upweight: float = hyperparameter(
        20.0, "how many times as often a misclassified row is drawn", search=[4.0, 6.0, 20.0, 50.0, 100.0], at_least=1
    )


@declare(
    "cnc",
    "pulls together rows of one class that a first model tells apart",
    paper="Zhang et al. 2022",
    presets=own_sampling(
        head=CAUTIOUS_HEAD | {"weight_decay": 0.1, "first_stage_weight_decay": 1.0},
        image=UNCOMPILED,
        scratch=UNCOMPILED,
    ),
)
class CnCConfig(FirstStageConfig):
    """contrastive_weight * the contrastive loss + (1 - contrastive_weight) * the classification loss

    The first stage's prediction stands in for the attribute. A batch consists of blocks of four equal sets: anchors of
    one class, positives (same class, other attribute), and negatives (other class, same attribute) for the first of
    each. So the batch size must be a multiple of 4, and several GPUs need `accelerate launch`. The paper's setting is
    `--per_device_train_batch_size 68 --gradient_accumulation_steps 32 --hp set_size=17`.

    Unlike in the paper, an epoch has as many rows as the training set, dropout and BatchNorm train as usual, and no
    dimension reduction precedes the clustering. Behind a frozen backbone the features cannot move, so only the batches
    act, and `method_details.contrastive_term` is false.
    """

    infer_by: str = hyperparameter(
        "predictions",
        "what stands in for the attribute: the first stage's predictions, or clusters of its features",
        search=["predictions", "clusters"],
        choices=["predictions", "clusters"],
    )
    contrastive_weight: float = hyperparameter(
        0.75, "the contrastive term's share of the loss", search=[0.5, 0.75], at_least=0, at_most=1
    )
    contrastive_temperature: float = hyperparameter(0.1, "divides the cosine similarities", search=[0.05, 0.1], above=0)
    set_size: int = hyperparameter(16, "the most rows in each of the four sets of a contrastive block", at_least=1)


@declare(
    "lff",
    "upweights the rows that a deliberately biased network fails on",
    paper="Nam et al. 2020",
    presets={"head": CAUTIOUS_HEAD | {"weight_decay": 0.1}},
)
class LfFConfig(MethodConfig):
    """A second, biased network minimises (1 - p^amplification) / amplification, with p the true class's probability.

    The model's loss on a row is weighted by b / (b + m), the cross-entropies of that network and of the model. The two
    are not smoothed over epochs, as the original's are. The biased network is kept in checkpoints only.
    """

    amplification: float = hyperparameter(
        0.7, "how strongly the biased network favours easy rows", search=[0.1, 0.3, 0.5, 0.7, 0.9], above=0, at_most=1
    )


@declare(
    "xrm",
    "infers groups from the mistakes of twin networks, then balances them",
    paper="Pezeshki et al. 2024",
    presets=own_sampling(head=CAUTIOUS_HEAD, text={"first_stage_epochs": 2.0}),
)
class XRMConfig(FirstStageConfig):
    """Twin networks infer the groups, on which `group_method` then trains.

    Each twin trains on half of the rows, with class-balanced cross-entropy and a head that starts at zero, and
    overwrites the other half's labels, the more often the surer it is. A row that either finally misses is marked, and
    label x mark defines the groups. A run is refused when no class has both marks.

    To select as the paper does, name `eval_worst_inferred_group_accuracy` as `metric_for_best_model` in a script.
    Unlike in the paper, the share of flipped labels does not choose the twins' settings, and is only reported.
    """

    first_stage_epochs: float = hyperparameter(3.0, "how long the twins train", search=[1.0, 3.0, 6.0], above=0)
    group_method: str = hyperparameter(
        "group-dro",
        "the method that trains on the inferred groups",
        search=["group-dro", "rwg"],
        choices=["group-dro", "rwg", "subg"],
    )
    step_size: float = hyperparameter(0.01, "GroupDRO's step size", at_least=0)
