"""Which many-class margin loss does best on Biased MNIST's validation split, and why most do worse than none.

    python recipes/rebias/many_class_margins.py --output_dir runs/margins

Every candidate trains the reduced network from the same weights on the same batches, by default for one and a half
epochs at rho = 0.9. The test split is never read.

A candidate is FORM:LOSS,name=value,... A form says which margins of K logits the two-class loss is applied to, and
`logit_scale` multiplies the logits first. Other flags go on to `hf-margctrl train`'s data loading and presets.

Beside accuracy it reports the share of the late gradient that comes from digits on another's colour, which alone teach
shape. Under cross-entropy the other rows fall silent once colour fits them. A margin loss keeps them pulling, so that
share falls. Larger logits silence them sooner, but that helps cross-entropy as much. Margin control cures learning rare
rows by heart, which these runs never do, and that is a likely reason why it adds nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from runs import parser_for, prepare, write_table
from torch import Tensor, nn

from hf_margctrl.api.run.plan import plan_run
from hf_margctrl.data.benchmarks.biased_mnist import COLOURS
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.losses.margin import margins_of
from hf_margctrl.methods.choice import choose
from hf_margctrl.results.wording import percent
from hf_margctrl.trainers.support.schedules import add_drops

Loss = Callable[[Tensor], Tensor]

DEFAULT_FLAGS = "--dataset biased-mnist --dataset_config rho=0.9 --model convnet-small --num_train_epochs 1.5"
CANDIDATES = """
rest:erm rest:sd rest:sd,penalty=0.003 rest:sd,penalty=0.003,target_margin=8 rest:marg-log,target_margin=8
rest:sigma-damp rest:sigma-damp,temperature=4 rest:sigma-damp,class_scale=12
rest:sigma-damp,class_scale=12,temperature=4 rest:sigma-stitch,class_scale=4,turning_margin=3
each-logit:sd,penalty=0.003 pairwise:erm,logit_scale=4 pairwise:sigma-stitch,class_scale=4,turning_margin=3
rest:erm,logit_scale=4 rest:sd,penalty=0.003,logit_scale=4 rest:sigma-damp,logit_scale=4
rest:sigma-damp,temperature=4,logit_scale=4 rest:sigma-stitch,turning_margin=8,logit_scale=4
"""


def rest(loss: Loss, logits: Tensor, labels: Tensor, is_own: Tensor) -> Tensor:
    """One margin: against the log-sum-exp of the other classes. This is the form that the trainers use."""
    return loss(margins_of(logits, labels))


def pairwise(loss: Loss, logits: Tensor, labels: Tensor, is_own: Tensor) -> Tensor:
    """K - 1 margins: against each other class."""
    return (loss(logits.gather(1, labels[:, None]) - logits) * ~is_own).sum(dim=1)


def each_logit(loss: Loss, logits: Tensor, labels: Tensor, is_own: Tensor) -> Tensor:
    """K margins: each logit is a two-class problem of its own."""
    return loss(torch.where(is_own, logits, -logits)).sum(dim=1)


FORMS = {"rest": rest, "pairwise": pairwise, "each-logit": each_logit}


def candidate_loss(name: str) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    form, _, description = name.partition(":")
    loss, *assignments = description.split(",")
    scales = [text for text in assignments if text.startswith("logit_scale=")]
    scale = float(scales[0].partition("=")[2]) if scales else 1.0
    choice = choose(loss)
    config = choice.configs(choice.parse(text for text in assignments if text not in scales))["method_config"]
    configured = ConfiguredLoss(config, None)

    def of_margins(margins: Tensor) -> Tensor:
        return configured.function(margins, **configured.arguments)

    return lambda logits, labels, is_own: FORMS[form](of_margins, scale * logits if scales else logits, labels, is_own)


def tensors_of(prepared: Any, split: str) -> tuple[Tensor, Tensor, Tensor]:
    """Pixels, labels, and which rows are on another digit's colour."""
    rows = prepared.splits[split]
    colours = [list(COLOURS).index(name) for name in prepared.task.splits[split]["colour"][:]]
    labels = torch.tensor(rows.labels, device=prepared.device)
    pixels = rows.batch(np.arange(len(rows)), prepared.device)["pixel_values"]
    return pixels, labels, labels != torch.tensor(colours, device=prepared.device)


def train(model: nn.Module, loss: Any, data: tuple[Tensor, ...], arguments: dict[str, Any]) -> float:
    """Returns the share of the gradient at the logits that came from off-colour rows, over the last third."""
    pixels, labels, off_colour = data
    epochs = arguments["num_train_epochs"]
    order = torch.cat([torch.randperm(len(labels)) for _ in range(math.ceil(epochs))])[: round(epochs * len(labels))]
    batches = order.to(labels.device).split(arguments["per_device_train_batch_size"])
    rate, decay = arguments["learning_rate"], arguments["weight_decay"]
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1.0)
    add_drops(schedule, arguments["lr_drops"], len(batches))
    from_off_colour = from_all = torch.zeros((), device=labels.device)
    for step, batch in enumerate(batches):
        logits, targets = model.train()(pixels[batch]).logits, labels[batch]
        logits.retain_grad()
        loss(logits, targets, F.one_hot(targets, logits.shape[-1]).bool()).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), arguments.get("max_grad_norm", 1.0) or math.inf)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if 3 * step >= 2 * len(batches):
            sizes = logits.grad.norm(dim=-1)
            from_off_colour, from_all = from_off_colour + sizes[off_colour[batch]].sum(), from_all + sizes.sum()
    return float(from_off_colour / from_all)


@torch.no_grad()
def accuracy(model: nn.Module, pixels: Tensor, labels: Tensor) -> float:
    predictions = torch.cat([model.eval()(part).logits.argmax(dim=-1) for part in pixels.split(128)])
    return float((predictions == labels).float().mean())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--candidates", nargs="+", default=CANDIDATES.split())
    options, flags = parser.parse_known_args()
    losses = {name: candidate_loss(name) for name in options.candidates}
    prepared, given = prepare([*DEFAULT_FLAGS.split(), *flags])
    arguments = plan_run(prepared, choose("erm"), given).arguments
    pixels, labels, off_colour = data = tensors_of(prepared, "train")
    validation = tensors_of(prepared, "validation")[:2]
    rows = []
    for name, loss in losses.items():
        model = prepared.new_model(arguments["seed"]).to(prepared.device)
        share = train(model, loss, data, arguments)
        scores = accuracy(model, *validation), accuracy(model, pixels[off_colour], labels[off_colour]), share
        rows.append([name, *map(percent, scores)])
        print(*rows[-1], flush=True)
    heading = [
        "candidate",
        "validation accuracy",
        "accuracy on off-colour training rows",
        "their share of the gradient",
    ]
    write_table(options.output_dir / "table.md", heading, rows)


if __name__ == "__main__":
    main()
