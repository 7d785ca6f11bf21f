"""A generative model as a classifier or a judge: it is given a prompt, and the words of its answers are scored."""

import inspect
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from datasets import Dataset
from scipy.special import softmax
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.text_batches import Padding, TextInputs, set_padding
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.models.arithmetic import may_round
from hf_margctrl.models.classifiers.base import Inputs, Outputs
from hf_margctrl.models.classifiers.labels import LabelMatch, match_labels
from hf_margctrl.models.classifiers.prompts import JUDGE_FIELDS, Prompt
from hf_margctrl.models.inference import best_device, predict_logits
from hf_margctrl.models.pretrained import explaining_failure, pinned, read_config, read_model
from hf_margctrl.models.rechecking import Recheck

LONGEST_INPUT = 2**30  # the texts have been cut to fit already


class AnswerScorer(nn.Module):
    """Its logits are each answer's log-probability. Answers that differ only in their last token share a pass."""

    def __init__(self, model: Any, answers: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.model, self.answers = model, [tuple(answer) for answer in answers]

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, **unused: Any) -> torch.Tensor:
        starts = dict.fromkeys(answer[:-1] for answer in self.answers)
        following = {start: self._following(input_ids, attention_mask, start) for start in starts}
        scores = [following[answer[:-1]][:, range(len(answer)), answer].sum(dim=1) for answer in self.answers]
        return torch.stack(scores, dim=1)

    def _following(self, tokens: torch.Tensor, mask: torch.Tensor, start: tuple[int, ...]) -> torch.Tensor:
        """(rows, len(start) + 1, vocabulary): the log-probabilities of an answer's tokens, if it has this start."""
        config, n_kept = self.model.config, len(start) + 1
        if config.is_encoder_decoder:
            begun = tokens.new_tensor([self.model.generation_config.decoder_start_token_id, *start])
            inputs = {"input_ids": tokens, "attention_mask": mask, "decoder_input_ids": begun.expand(len(tokens), -1)}
        else:
            mask = F.pad(mask, (0, len(start)), value=1)
            tokens = torch.cat([tokens, tokens.new_tensor(start).expand(len(tokens), -1)], dim=1)
            wanted: dict[str, Any] = {"position_ids": (mask.cumsum(dim=1) - 1).clamp(min=0), "logits_to_keep": n_kept}
            taken = inspect.signature(self.model.forward).parameters
            inputs = {"input_ids": tokens, "attention_mask": mask} | {k: v for k, v in wanted.items() if k in taken}
        return self.model(**inputs, use_cache=False).logits[:, -n_kept:].float().log_softmax(dim=2)


class Generative:
    kind, is_multi_label = "text", False

    def __init__(
        self, name: str, prompt: Prompt, max_length: int | None, trust_remote_code: bool, revision: str | None
    ) -> None:
        is_local = (folder := Path(name).expanduser()).exists()
        source, self.prompt, self.thresholds = str(folder) if is_local else name, prompt, dict[str, float]()
        self.name, self.hub_id = folder.resolve().name if is_local else name, None if is_local else name
        self.revision = pinned(source, revision)
        config = read_config(source, trust_remote_code, revision=self.revision)
        model_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        self.model, fresh = read_model(model_class, source, config, trust_remote_code, self.revision)
        if fresh or not any(type(self.model).__name__ == saved for saved in config.architectures or [None]):
            raise InputError(f"{name!r} is no model that generates text. Leave out --prompt and --answers.")
        with explaining_failure(name):
            self.processor = MODALITIES["text"].read_processor(
                source, config, trust_remote_code, revision=self.revision
            )
        set_padding(
            self.processor, Padding(self.processor.pad_token_id, "right" if config.is_encoder_decoder else "left")
        )
        self._is_chat = bool(self.processor.chat_template)
        # After a plain prompt, a decoder's next word starts with its space.
        space = " " * (not (config.is_encoder_decoder or self._is_chat or prompt.template[-1].isspace()))
        answers = [self.processor.encode(space + word, add_special_tokens=False) for word in prompt.words]
        if len(set(map(tuple, answers))) < len(answers) or not all(answers):
            raise InputError(f"{name!r} cannot tell the words of --answers apart. Choose others.")
        self._scorer, self._recheck = AnswerScorer(self.model, answers).to(best_device()), Recheck()
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        self.most_tokens = min(max_length or sys.maxsize, (positions or sys.maxsize) - max(map(len, answers)))
        self.input_names = list(prompt.fields)
        self.identity = repr(
            [source, self.revision, prompt, self.most_tokens]
        )  # under which a judge's answers are kept

    def class_names(self, task: Task) -> Sequence[str]:
        self.prompt.refuse_unless_it_reads(task)
        return self.prompt.classes

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
        return match_labels(self.class_names(task), task.label_names, label_map, has_class_ids=False)

    def outputs(self, task: Task, split: str, with_features: bool = False) -> Outputs:
        rows = task.splits[split].select_columns(list(task.modality.columns[: len(task.input_names)])).to_list()
        return self.edited(task, split, np.arange(0), rows)

    def edited(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> Outputs:
        return Outputs(self._scores([self.prompt.fields_of(row, task.input_names) for row in inputs]))

    def judge(self, prompts: list[str], firsts: list[str], seconds: list[str]) -> np.ndarray:
        rows = [dict(zip(JUDGE_FIELDS, row, strict=True)) for row in zip(prompts, firsts, seconds, strict=True)]
        return softmax(self._scores(rows), axis=1)[:, 0]

    def _scores(self, rows: list[dict[str, str]]) -> np.ndarray:
        texts = Dataset(pa.table({"text": list(map(self._fitting, rows))}), fingerprint=uuid.uuid4().hex)
        inputs = TextInputs(texts, self.processor, LONGEST_INPUT, add_special_tokens=not self._is_chat)
        asked, is_rounded = Rows(inputs, np.arange(len(rows))), may_round(self._scorer)
        scores = predict_logits(self._scorer, asked, is_rounded)
        if is_rounded:
            scores = self._recheck(scores, lambda near: predict_logits(self._scorer, asked.select(near)))
        return scores.astype(np.float64)

    def _fitting(self, fields: dict[str, str]) -> str:
        """The longest text is cut, and never the prompt, whose end asks the question."""
        while True:
            text = self.prompt.filled(fields)
            if self._is_chat:
                message = {"role": "user", "content": text}
                text = self.processor.apply_chat_template([message], tokenize=False, add_generation_prompt=True)
            if len(self.processor.encode(text, verbose=False)) <= self.most_tokens:
                return text
            if not fields[longest := max(fields, key=lambda name: len(fields[name]))]:
                raise InputError(f"--prompt has over {self.most_tokens} tokens. Shorten it, or raise --max_length.")
            fields = fields | {longest: fields[longest][: len(fields[longest]) * 9 // 10]}
