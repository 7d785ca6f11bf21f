"""The baselines that fit the last layer again after training: DFR and AFR.

Both train as usual, go back to the selected checkpoint, and refit the last linear layer with the run's loss. They need
a validation split, and a head that trains whole (with PEFT, in `modules_to_save`).

Validation data shapes their head, so their scores on that split are too high, DFR's by far.
`trainer.held_out_scores[rule]` scores each half of it with a head from the other half. Sweeps compare this score, and
it is `selection.value` in `results.json`.
"""

from hf_margctrl.methods.declaration import MethodConfig, declare, hyperparameter


@declare(
    "dfr",
    "fits the last layer again on balanced samples of the validation split",
    paper="Kirichenko et al. 2023",
    needs="validation groups",
    several_labels="in turn",
    # Behind a frozen backbone the refit replaces all that training has learnt.
    presets={"head": {"num_train_epochs": 1, "eval_strategy": "epoch"}},
)
class DFRConfig(MethodConfig):
    """Each head minimises the sum of its subsample's losses + l1_penalty * the L1 norm of its weights.

    The heads are averaged. Under `--select label-balanced` or `worst-class` the subsamples balance classes, and no
    attribute is read. The penalty is 1/C, for C from 0.01 to 1.

    Unlike in the paper, features are standardised by validation statistics, the penalty is chosen on both halves in
    turn, and the bias is not penalised. The held-out score is that of the best penalty.
    """

    l1_penalty: float | None = hyperparameter(
        None, "the head's L1 penalty; chosen by cross-validation when not set", at_least=0
    )
    subsamples: int = hyperparameter(20, "how many balanced subsamples are fitted and averaged", at_least=1)


@declare(
    "afr",
    "fits the last layer again on held-out training rows, favouring the poorly predicted",
    paper="Qiu et al. 2023",
    presets={"head": {"learning_rate": 1e-3, "weight_decay": 1.0, "num_train_epochs": 5, "eval_strategy": "epoch"}},
)
class AFRConfig(MethodConfig):
    """A held-out row weighs exp(-focus * p) / the size of its class, with p its true class's probability.

    The head takes full-batch steps on those rows, with gradients clipped at 1. Validation data picks the number of
    steps, `focus` (the paper's gamma) from 1, 2, 4, 8 and 16, and `head_penalty` from 0, 0.1 and 0.3.
    """

    focus: float | None = hyperparameter(
        None, "how strongly poorly predicted rows are favoured; chosen on validation data when not set", at_least=0
    )
    head_penalty: float | None = hyperparameter(
        None, "pulls the head back to its trained value; chosen on validation data when not set", at_least=0
    )
    refit_share: float = hyperparameter(0.2, "the share of training rows kept for the refit", above=0, at_most=0.9)
    refit_steps: int = hyperparameter(500, "the most full-batch steps of the refit", at_least=1)
    refit_learning_rate: float = hyperparameter(0.01, "the refit's learning rate", above=0)
