"""A sentence encoder that reads the two texts of a pair apart, as it was trained to (Reimers and Gurevych 2019).

Frozen and given both at once, it mostly mixes their topics, and a head is left with nothing but one text's give-aways.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.models.pooled import with_loss


class PairConfig(PreTrainedConfig):
    """`encoder_settings` is that model's config, and `separator` the token that ends each text."""

    model_type = "hf_margctrl_pair"

    def __init__(
        self, encoder_settings: dict[str, Any] | None = None, pooling: str = "mean", separator: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.encoder_settings, self.pooling, self.separator = encoder_settings or {}, pooling, separator


class PairClassifier(PreTrainedModel):
    """Its head reads both embeddings, their distance and their product. It takes a pair's usual tokens."""

    config_class = PairConfig

    def __init__(self, config: PairConfig) -> None:
        super().__init__(config)
        self.sentence_encoder = AutoModel.from_config(AutoConfig.for_model(**config.encoder_settings))
        self.classifier = nn.Linear(4 * self.sentence_encoder.config.hidden_size, config.num_labels)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.sentence_encoder.get_input_embeddings()

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        **unused: Any,
    ) -> SequenceClassifierOutput:
        is_real = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        is_separator, place = (input_ids == self.config.separator) & is_real, is_real.cumsum(dim=1)
        in_first = is_separator.cumsum(dim=1) - is_separator.long() == 0
        is_an_end = (place == 1) | (place == place[:, -1:])  # the class token and the last separator serve both
        first, second = (
            self._embedded(input_ids, kept & is_real) for kept in (in_first, is_an_end | ~(in_first | is_separator))
        )
        features = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
        return with_loss(self.classifier(features), labels)

    def _embedded(self, input_ids: torch.Tensor, is_kept: torch.Tensor) -> torch.Tensor:
        """Its numbers are about 1 in size, so that their products are too."""
        order = (~is_kept).long().argsort(dim=1, stable=True)[:, : int(is_kept.sum(dim=1).max())]
        mask = is_kept.gather(1, order)
        tokens = input_ids.gather(1, order).masked_fill(~mask, self.config.pad_token_id)
        states = self.sentence_encoder(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        pooled = states[:, 0] if self.config.pooling == "cls" else (states * mask.unsqueeze(-1)).sum(dim=1)
        return F.normalize(pooled, dim=1) * pooled.shape[1] ** 0.5


AutoConfig.register(PairConfig.model_type, PairConfig, exist_ok=True)
AutoModelForSequenceClassification.register(PairConfig, PairClassifier, exist_ok=True)
