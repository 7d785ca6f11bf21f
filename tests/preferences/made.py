"""Pairs of answers, and tiny models that read them."""

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests import tiny

FILLER = tiny.WORDS[2:]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <eos> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


def pairs(n_rows=120, longer=0.5, clear=1.0, seed=0):
    """In a share `clear`, the chosen answer says "good" and the rejected one "bad". In `longer`, it is the longer."""
    generator = np.random.default_rng(seed)

    def words(count):
        return " ".join(generator.choice(FILLER, count))

    def pair():
        sizes = (12, 4) if generator.random() < longer else (4, 12)
        marks = ("good ", "bad ") if generator.random() < clear else ("", "")
        return f"the {words(4)}", *(f"{mark}it {words(size)}" for mark, size in zip(marks, sizes, strict=True))

    return pd.DataFrame([pair() for _ in range(n_rows)], columns=["prompt", "chosen", "rejected"])


def as_messages(rows, has_prompt=True):
    def talk(prompt, answer):
        return [{"role": "user", "content": prompt}] * (not has_prompt) + [{"role": "assistant", "content": answer}]

    sides = {side: list(map(talk, rows["prompt"], rows[side])) for side in ("chosen", "rejected")}
    prompts = {"prompt": [[{"role": "user", "content": prompt}] for prompt in rows["prompt"]]}
    return pd.DataFrame((prompts if has_prompt else {}) | sides)


def decoder_tokenizer(template=None, more=()):
    tokens = ["<pad>", "<unk>", "<eos>", "user", "assistant", *tiny.WORDS, *more]
    words = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "<eos>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template, model_max_length=64, **special
    )


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_decoder(folder, kind=transformers.GPT2ForSequenceClassification, template=None):
    torch.manual_seed(0)
    sizes = {"vocab_size": 15, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.3}
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(num_labels=1, pad_token_id=0, bos_token_id=2, eos_token_id=2, **sizes, **dropouts)
    return save(folder, kind(config), decoder_tokenizer(template))


def save_t5(folder, more_words=()):
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(decoder_start_token_id=0, eos_token_id=2, **sizes)
    return save(folder, transformers.T5ForConditionalGeneration(config), decoder_tokenizer(more=more_words))


def save_reranker(folder):
    model = tiny.text_model(n_logits=1)
    torch.nn.init.constant_(model.classifier.bias, 3.0)
    return save(folder, model, tiny.tokenizer())


@torch.no_grad()
def margins_by(folder, rows, tokens_of):
    """By the stock classes, one answer at a time."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert model.config.num_labels == 1

    def score(prompt, answer):
        return model(input_ids=torch.tensor([tokens_of(tokenizer, prompt, answer)])).logits.item()

    return np.array([score(row.prompt, row.chosen) - score(row.prompt, row.rejected) for row in rows.itertuples()])


def two_texts(tokenizer, prompt, answer):
    return tokenizer(prompt, answer, truncation=True)["input_ids"]


def one_text(tokenizer, prompt, answer):
    return tokenizer(prompt + answer + tokenizer.eos_token)["input_ids"]


def chat(tokenizer, prompt, answer):
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    return tokenizer.apply_chat_template(messages)["input_ids"]
