"""A text classifier that sees which tokens occur, and not their order."""

from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.models.pooled import with_loss

VOCABULARY_SIZE = 30_000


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


def word_tokenizer(texts: Iterable[str]) -> Any:
    """The commonest lower-cased words of `texts`, for a bag of words that has no main model to borrow tokens from."""
    words = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    words.normalizer, words.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    counter = trainers.WordLevelTrainer(
        vocab_size=VOCABULARY_SIZE, special_tokens=["[PAD]", "[UNK]"], show_progress=False
    )
    words.train_from_iterator(texts, counter)
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]")
