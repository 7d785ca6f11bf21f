"""A text classifier that sees which tokens occur, and not their order."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import normalizers, pre_tokenizers
from torch import nn
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel, PythonBackend
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.models.pooled import with_loss
from hf_margctrl.models.replacing import normaliser_for

VOCABULARY_SIZE = 30_000

PAD = "[PAD]"
SPLITTER = pre_tokenizers.BertPreTokenizer()


class BagOfWordsConfig(PreTrainedConfig):
    model_type = "hf_margctrl_bag_of_words"

    def __init__(self, vocab_size: int = VOCABULARY_SIZE, hidden_size: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocab_size, self.hidden_size = vocab_size, hidden_size


class BagOfWordsClassifier(PreTrainedModel):
    config_class = BagOfWordsConfig

    def __init__(self, config: BagOfWordsConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.1)
        elif isinstance(module, nn.Linear):
            module.reset_parameters()

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        **unused: Any,
    ) -> SequenceClassifierOutput:
        """`unused` is what a main model's tokenizer adds, such as segment ids."""
        real = (torch.ones_like(input_ids) if attention_mask is None else attention_mask).unsqueeze(-1)
        logits = self.classifier((self.embeddings(input_ids) * real).sum(dim=1) / real.sum(dim=1).clamp_min(1))
        return with_loss(logits, labels)


class HashingTokenizer(PythonBackend):
    """A word's id is its hash, so the saved model holds no word of the rows. For a bag of words with no main model."""

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012 - as in its parent

    def __init__(self, replacements: Sequence[Sequence[str]] = (), **kwargs: Any) -> None:
        self.replacements = [list(pair) for pair in replacements]
        self._normaliser = normaliser_for(replacements, normalizers.BertNormalizer())
        super().__init__(
            replacements=self.replacements, **{"pad_token": PAD, "special_tokens_pattern": "none"} | kwargs
        )

    @property
    def vocab_size(self) -> int:
        return VOCABULARY_SIZE

    def get_vocab(self) -> dict[str, int]:
        return {PAD: 0}

    def __len__(self) -> int:
        return VOCABULARY_SIZE

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        return ()

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        return [word for word, _ in SPLITTER.pre_tokenize_str(self._normaliser.normalize_str(text))]

    def _convert_token_to_id(self, token: str) -> int:
        return 0 if token == PAD else 1 + zlib.crc32(token.encode()) % (VOCABULARY_SIZE - 1)

    def _convert_id_to_token(self, index: int) -> str:
        return f"[{index}]" if index else PAD


AutoTokenizer.register(BagOfWordsConfig, HashingTokenizer, exist_ok=True)
