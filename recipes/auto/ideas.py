"""The ideas that `--loss auto` was chosen from, on Waterbirds' frozen features.

    python recipes/auto/ideas.py --data_dir WATERBIRDS --model facebook/dinov2-small

Each head is fitted on the training split and scored by worst-group accuracy on the official validation split. The test
split is not scored. Other flags go on to `hf-margctrl train`'s data loading.

Each figure is the best of three penalties on that same split. Logit adjustment beats reweighting on any grouping,
because the few rows against the shortcut are not repeated. Inferred cues and k-means come out close, but a cue's
likelihood also says whether there are clusters at all.
"""

import sys

import numpy as np
import torch
from sklearn.cluster import KMeans

from hf_margctrl.api.preparing import prepare
from hf_margctrl.cli import parse_settings
from hf_margctrl.cues.mixtures import infer_cues
from hf_margctrl.heads.probes import Probes
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods.margin import SDConfig
from hf_margctrl.metrics.calibration import fit_offsets
from hf_margctrl.metrics.odds import log_odds_from
from hf_margctrl.repairing.choice import Judge

PENALTIES = (0.003, 0.03, 0.3)


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        sys.exit(print(__doc__))
    settings = parse_settings("train", ["--dataset", "waterbirds", "--freeze_backbone", *sys.argv[1:]])
    splits = prepare(settings, torch.device("cpu")).splits
    train, validation = splits["train"], splits["validation"]
    labels, n_classes = train.known_labels, len(train.label_names)
    probes = Probes(train.inputs.vectors, labels, n_classes, fit_bias=True, seed=0, device=torch.device("cpu"))
    groups = Judge.of_last_rows(validation.attributes, validation.known_labels)
    sd = ConfiguredLoss(SDConfig(), None)

    def weights(values: np.ndarray) -> np.ndarray:
        cells = values * n_classes + labels
        return 1 / np.bincount(cells)[cells]

    def log_odds(values: np.ndarray) -> np.ndarray:
        return log_odds_from(values, labels, np.zeros_like(labels), n_classes)

    def with_threshold(head: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return head + np.outer(fit_offsets(held_out, labels, None, worst=True), np.eye(head.shape[1])[-1])

    cues = [cue.values_of(probes.points) for cue in infer_cues(probes.points, labels, n_classes, seed=0)]
    clusters = KMeans(4, n_init=3, random_state=0).fit_predict(probes.points[:, :16])
    ideas = {
        "ERM": lambda penalty: probes.fit(penalty)[0],
        "ERM, threshold by worst class": lambda penalty: with_threshold(*probes.fit(penalty)),
        "SD, class-balanced": lambda penalty: probes.fit(penalty, None, weights(0 * labels), sd)[0],
    }
    attributes = {"k-means clusters": clusters, "the first cue": cues[0], "true groups": train.attributes.members}
    for name, values in attributes.items():
        ideas |= {
            f"{name}, reweighted": lambda penalty, values=values: probes.fit(penalty, None, weights(values))[0],
            f"{name}, reweighted, SD": lambda penalty, values=values: probes.fit(penalty, None, weights(values), sd)[0],
            f"{name}, logit adjustment": lambda penalty, values=values: probes.fit(penalty, log_odds(values))[0],
        }
    ideas["all cues, logit adjustment, heads averaged"] = lambda penalty: np.mean(
        [probes.fit(penalty, log_odds(values))[0] for values in cues], axis=0
    )
    print("| idea |", *(f"L2 {penalty} |" for penalty in PENALTIES))
    for name, fit in ideas.items():
        logits = [validation.inputs.vectors @ head[:, :-1].T + head[:, -1] for head in map(fit, PENALTIES)]
        worst = [groups.means(own.argmax(axis=1) == validation.known_labels).min() for own in logits]
        print(f"| {name} |", *(f"{100 * accuracy:.1f} |" for accuracy in worst), flush=True)


if __name__ == "__main__":
    main()
