"""Where a model looks in one row, by Captum: the parts that speak for its prediction and against the runner-up."""

import io
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image

from hf_margctrl.data.examples import place_of
from hf_margctrl.data.modalities.image import THUMBNAIL_SIDE
from hf_margctrl.data.task import Task
from hf_margctrl.models.classifiers.base import Classifier, Inputs
from hf_margctrl.report.page.example import Look, excerpt_span
from hf_margctrl.shortcuts.text import WORD, without_spans

logger = logging.getLogger(__name__)

MOST_PIECES = 40  # of a text. Each costs a forward pass
LAYERS_READ = 3
HEAT, MOST_OPACITY = (255, 40, 0), 0.75


@dataclass(frozen=True)
class Looker:
    classifier: Classifier
    task: Task
    class_names: Sequence[str]  # of its logits, as the data calls them
    _layers: list[Any] = field(default_factory=list)  # found with the first image

    def __call__(self, row_id: str, word: str | None = None) -> Look | None:
        """A text is shaded around `word`. None where there is nothing to show, which never fails a run."""
        look = {"text": self._at_text, "image": self._at_image}.get(self.task.kind)
        if not look or not (place := place_of(self.task, row_id)):
            return None
        row = self.task.splits[place[0]].with_format("arrow")[place[1]].to_pylist()[0]
        try:
            return look({name: row[name] for name in self.task.modality.columns if name in row}, *place, word)
        except Exception as error:
            logger.warning("Where the model looks in a row cannot be shown (%s).", type(error).__name__)
            return None

    def _at_text(self, row: Inputs, split: str, index: int, word: str | None) -> Look | None:
        """By leaving out each word in turn, which asks nothing of the classifier but its answers."""
        import torch
        from captum.attr import FeatureAblation

        text = "\n".join(filter(None, row.values()))
        first, last = excerpt_span(text, word)
        starts = dict(zip(row, accumulate((len(part) + bool(part) for part in row.values()), initial=0), strict=False))
        words = [(name, *match.span()) for name, part in row.items() for match in WORD.finditer(part)]
        words = [span for span in words if first <= starts[span[0]] + span[1] and starts[span[0]] + span[2] <= last]
        if not words:
            return None
        pieces = np.arange(len(words)) // math.ceil(len(words) / MOST_PIECES)

        def logits(masks: torch.Tensor) -> torch.Tensor:
            gone = [[span for span, kept in zip(words, mask[pieces], strict=True) if not kept] for mask in masks]
            edited = [
                {name: without_spans(row[name], [span[1:] for span in left_out if span[0] == name]) for name in row}
                for left_out in gone
            ]
            return torch.as_tensor(self.classifier.edited(self.task, split, np.full(len(masks), index), edited).logits)

        whole = torch.ones(1, pieces[-1] + 1)
        prediction, lead = _lead_of_prediction(logits(whole)[0])
        ablation = FeatureAblation(lambda masks: lead(logits(masks)))
        weights = ablation.attribute(whole, perturbations_per_eval=MOST_PIECES)[0].numpy()
        weights = weights.clip(0) / (np.abs(weights).max() or 1)
        shaded, done = [("…" * (first > 0), 0.0)], first
        for (name, start, end), weight in zip(words, weights[pieces], strict=True):
            shaded += [(text[done : starts[name] + start], 0.0), (row[name][start:end], float(weight))]
            done = starts[name] + end
        shaded.append((text[done:last] + "…" * (last < len(text)), 0.0))
        return Look(self.class_names[prediction], pieces=shaded)

    def _at_image(self, row: Inputs, split: str, index: int, word: str | None) -> Look | None:
        """By gradient times activation in the last layers that still have places, which costs one pass."""
        if not hasattr(self.classifier, "processor"):  # a function has no layers to read
            return None
        import torch
        from captum.attr import LayerGradientXActivation

        from hf_margctrl.data.rows import rows_from
        from hf_margctrl.losses.margin import class_logits
        from hf_margctrl.models.blocks import last_maps
        from hf_margctrl.models.heads import logits_of

        model = self.classifier.model.eval()
        batch = rows_from(self.task.modality, [row], self.classifier.processor).batch([0], model.device)
        if not self._layers:
            self._layers.extend(last_maps(model, batch, LAYERS_READ))
        if not self._layers:
            return None
        predictions = []

        def lead_of(pixels: torch.Tensor) -> torch.Tensor:
            logits = class_logits(logits_of(model(pixel_values=pixels)))
            prediction, lead = _lead_of_prediction(logits[0])
            predictions.append(prediction)
            return lead(logits)

        pixels = batch["pixel_values"].requires_grad_()
        with torch.enable_grad():
            maps = LayerGradientXActivation(lead_of, self._layers).attribute(pixels)
        grids = [_as_grid(layer_map[0].detach().cpu().numpy()) for layer_map in maps]
        return Look(self.class_names[predictions[0]], thumbnail=_heated(pixels[0].detach().cpu().numpy(), grids))


def _lead_of_prediction(logits: Any) -> tuple[int, Callable[[Any], Any]]:
    first, second = logits.topk(2).indices.tolist()
    return first, lambda outputs: outputs[:, first] - outputs[:, second]


def _as_grid(attribution: np.ndarray) -> np.ndarray:
    """From channels x height x width, or from tokens x channels, where any extra tokens come first."""
    if attribution.ndim == 3:
        is_channels_last = attribution.shape[0] == attribution.shape[1] != attribution.shape[2]
        return attribution.sum(axis=2 if is_channels_last else 0)
    side = math.isqrt(len(attribution))
    return attribution[-side * side :].sum(axis=1).reshape(side, side)


def _heated(pixels: np.ndarray, maps: Sequence[np.ndarray]) -> bytes:
    """The image as the model got it, in grey, so that the only colour is the heat."""
    from scipy.ndimage import gaussian_filter

    grey = pixels.mean(axis=0)
    image = Image.fromarray((255 * (grey - grey.min()) / (np.ptp(grey) or 1)).astype(np.uint8)).convert("RGB")
    image = image.resize((THUMBNAIL_SIDE, round(THUMBNAIL_SIDE * image.height / image.width)))
    heat = sum(
        layer_map.size * np.asarray(Image.fromarray(layer_map).resize(image.size, Image.Resampling.BILINEAR))
        for layer_map in maps
    )
    heat = gaussian_filter(heat, THUMBNAIL_SIDE / 32)
    opacity = MOST_OPACITY * (heat / (np.quantile(np.abs(heat), 0.98) or 1)).clip(0, 1)
    image.paste(HEAT, mask=Image.fromarray((255 * opacity).astype(np.uint8)))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return encoded.getvalue()
