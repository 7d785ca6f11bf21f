"""A tokenizer that replaces some patterns before it reads a text, also once it is saved and loaded by anyone."""

import copy
from collections.abc import Sequence
from typing import Any

from tokenizers import Regex, normalizers

from hf_margctrl.data.modalities.text_batches import PADDING, padding_of, set_padding

KEPT_SETTINGS = (
    "model_max_length",
    "model_input_names",
    "padding_side",
    "truncation_side",
    "chat_template",
    "clean_up_tokenization_spaces",
)


def takes_replacements(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "backend_tokenizer") or hasattr(tokenizer, "replacements")


def normaliser_for(replacements: Sequence[Sequence[str]], *then: Any) -> Any:
    return normalizers.Sequence([*(normalizers.Replace(Regex(pattern), text) for pattern, text in replacements), *then])


def with_replacements(tokenizer: Any, replacements: Sequence[tuple[str, str]]) -> Any:
    """It has the generic class, since a model's own builds its normaliser anew on loading, and would lose them."""
    from transformers import PreTrainedTokenizerFast

    if hasattr(tokenizer, "replacements"):
        return type(tokenizer)([*tokenizer.replacements, *replacements], model_max_length=tokenizer.model_max_length)
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_truncation()
    backend.no_padding()
    backend.normalizer = normaliser_for(replacements, *filter(None, [backend.normalizer]))
    settings = {name: getattr(tokenizer, name) for name in KEPT_SETTINGS}
    generic = PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **settings)
    if PADDING in vars(tokenizer):
        set_padding(generic, padding_of(tokenizer))
    return generic
