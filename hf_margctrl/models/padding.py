"""Finding how to pad a text model's batches so that each row gets the logits that it would get alone."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_margctrl.data.modalities.text_batches import Padding, TextInputs, padding_of, set_padding
from hf_margctrl.errors import InputError
from hf_margctrl.models.adapters import is_adapter, leave_room_for_prompt
from hf_margctrl.models.heads import logits_of
from hf_margctrl.models.networks import networks_of
from hf_margctrl.models.pretrained import kind_of

# The second has letters that many vocabularies lack, to show which token stands for them.
SAMPLES = ("it was a very good film and the book was very bad , and it was a very good book", "bad ☃猫")
LONGEST_SAMPLE = 24
TOLERANCE = 1e-4  # of the largest logit
NEW_PAD_TOKEN = "[PAD]"


def fit_padding(model: Any, tokenizer: Any, *, has_new_head: bool = False) -> None:
    """Tell a text model's tokenizer how to pad, and give the model, which is on the CPU, any pad token it needs."""
    if kind_of(model.config) != "text" or networks_of(model.config):
        return
    config = model.config.get_text_config()
    leave_room_for_prompt(model, tokenizer)
    length = min(LONGEST_SAMPLE, tokenizer.model_max_length)
    samples = TextInputs(Dataset.from_dict({"text": SAMPLES}), tokenizer, length)
    # A decoder classifies by the last token that is not the pad token, so no text may end in that.
    last_tokens = {int(samples.fetch(np.array([row]))["input_ids"][0, -1]) for row in range(len(SAMPLES))}
    if not _is_embedded(pad := getattr(config, "pad_token_id", None), model) or (has_new_head and pad in last_tokens):
        spare = [tokenizer.pad_token_id, tokenizer.eos_token_id, *tokenizer.all_special_ids]
        usable = [token for token in spare if _is_embedded(token, model) and token not in last_tokens]
        config.pad_token_id = usable[0] if usable else _added_pad_token(model, tokenizer)
    tokens = [token for token in (tokenizer.pad_token_id, config.pad_token_id) if _is_embedded(token, model)]
    sides = dict.fromkeys([tokenizer.padding_side, "right", "left"])
    ways = [Padding(token, side) for token, side in product(dict.fromkeys(tokens), sides)]
    exact = (way for way in ways if _leaves_logits_alone(way, model, samples))
    set_padding(tokenizer, next(exact, Padding(config.pad_token_id, tokenizer.padding_side, is_exact=False)))
    if model.config.is_encoder_decoder:
        set_padding(tokenizer, replace(padding_of(tokenizer), counted_token=getattr(config, "eos_token_id", None)))


def resize_vocabulary(model: Any, n_tokens: int) -> None:
    """New tokens embed as zeros, so that the same model comes out every time."""
    before = model.config.get_text_config().vocab_size
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        model.resize_token_embeddings(n_tokens, mean_resizing=False).weight[before:] = 0


def _is_embedded(token: int | None, model: Any) -> bool:
    n_tokens = getattr(model.config.get_text_config(), "vocab_size", None)
    return isinstance(token, int) and token >= 0 and (n_tokens is None or token < n_tokens)


def _added_pad_token(model: Any, tokenizer: Any) -> int:
    tokenizer.add_special_tokens({"pad_token": NEW_PAD_TOKEN})
    if not _is_embedded(tokenizer.pad_token_id, model):
        if is_adapter(model):
            raise InputError("This adapter's model has no token to pad with. Save it with a tokenizer that has one.")
        resize_vocabulary(model, tokenizer.pad_token_id + 1)
    return tokenizer.pad_token_id


def _leaves_logits_alone(way: Padding, model: Any, samples: TextInputs) -> bool:
    was_training = model.training
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            together = logits_of(model.eval()(**samples.padded(np.array([0, 1]), way)))
            alone = logits_of(model(**samples.padded(np.array([1]), way)))
    except (RuntimeError, ValueError, IndexError):
        return False
    finally:
        model.train(was_training)
    return bool((together[1] - alone[0]).abs().max() <= TOLERANCE * together.abs().max())
