"""A judge of two answers as a `Classifier`. It may be slow or paid for, so it is asked nothing twice."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import xxhash
from scipy.special import logit

from hf_margctrl.data.columns import ORDER, PROMPT
from hf_margctrl.data.progress import progress
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.files import cache_folder
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.metrics.sides import CHOSEN, REJECTED, SIDES
from hf_margctrl.models.classifiers.answers import SMALLEST_PROBABILITY
from hf_margctrl.models.classifiers.base import Inputs, Outputs
from hf_margctrl.models.classifiers.labels import LabelMatch

PAIRS_AT_ONCE = 32
FORM = "A judge takes (prompts, firsts, seconds), and returns for each the probability that the first is better"

Ask = Callable[[list[str], list[str], list[str]], Any]
Question = tuple[str, str, str]


class Judge:
    """Its answers lie in the cache until `forget`, so a stopped audit goes on from them, and a new one asks anew."""

    is_multi_label = False

    def __init__(self, ask: Ask, name: str, hub_id: str | None = None, revision: str | None = None) -> None:
        self.model, self.name, self.hub_id, self.revision = ask, name, hub_id, revision
        self.thresholds: dict[str, float] = {}
        self._file = cache_folder() / "judges" / f"{_identity(ask)}.jsonl"
        self._answers = _stored_answers(self._file)

    def class_names(self, task: Task) -> Sequence[str]:
        return SIDES

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
        return LabelMatch.same(list(SIDES))

    def outputs(self, task: Task, split: str, with_features: bool = False) -> Outputs:
        columns = [name for name in task.modality.columns if name in task.splits[split].column_names]
        return self.edited(task, split, np.arange(0), task.splits[split].select_columns(columns).to_list())

    def edited(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> Outputs:
        signs = np.array([-1 if pair.get(ORDER) == REJECTED else 1 for pair in inputs])
        questions = [
            (pair.get(PROMPT, ""), *(pair[CHOSEN], pair[REJECTED])[::sign])
            for pair, sign in zip(inputs, signs, strict=True)
        ]
        firsts = self._probabilities(questions).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return Outputs(per_class(signs * logit(firsts)))

    def forget(self) -> None:
        """The same function may stand for another judge tomorrow."""
        self._file.unlink(missing_ok=True)

    def _probabilities(self, questions: Sequence[Question]) -> np.ndarray:
        keys = [xxhash.xxh3_128_hexdigest(json.dumps(question).encode()) for question in questions]
        new = list({key: asked for key, asked in zip(keys, questions, strict=True) if key not in self._answers}.items())
        for start in progress("Judging", "call", range(0, len(new), PAIRS_AT_ONCE)):
            self._ask(dict(new[start : start + PAIRS_AT_ONCE]))
        return np.array([self._answers[key] for key in keys])

    def _ask(self, questions: dict[str, Question]) -> None:
        try:
            returned = self.model(*map(list, zip(*questions.values(), strict=True)))
        except InputError:
            raise
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}: {str(error)[:200]}") from error
        answers = returned.tolist() if hasattr(returned, "tolist") else returned
        if not isinstance(answers, list | tuple) or len(answers) != len(questions):
            raise self._failure(f"returned {repr(returned)[:60]} for {len(questions)} pairs")
        read = dict(zip(questions, map(_probability, answers), strict=True))
        self._keep({key: value for key, value in read.items() if value is not None})
        if nonsense := [answer for answer, value in zip(answers, read.values(), strict=True) if value is None]:
            raise self._failure(f"returned {repr(nonsense[0])[:60]}, which is no probability")

    def _keep(self, answers: dict[str, float]) -> None:
        self._answers |= answers
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(answers)}")

    def _failure(self, what: str) -> InputError:
        kept = f" Its {len(self._answers):,} answers so far are kept: audit it again to go on." * bool(self._answers)
        return InputError(f"The judge {self.name} {what}. {FORM}, or 0.5 where it cannot say.{kept}")


def in_both_orders(ask: Ask) -> Ask:
    def judge(prompts: list[str], firsts: list[str], seconds: list[str]) -> np.ndarray:
        """The mean over both orders, which no position can sway."""
        asked = ask([*prompts, *prompts], [*firsts, *seconds], [*seconds, *firsts])
        forth, back = np.asarray(asked, dtype=float).reshape(2, -1)
        return (1 + (forth - back)) / 2

    return judge


def _probability(answer: Any) -> float | None:
    try:
        return float(answer) if 0 <= answer <= 1 else None
    except (TypeError, ValueError):
        return None


def _stored_answers(file: Path) -> dict[str, float]:
    """A line that a kill cut short is passed over."""
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    return {key: value for line in lines if line.endswith("}") for key, value in json.loads(line).items()}


def _identity(ask: Any) -> str:
    """By its code, and the texts that it holds or names, such as a model's name and a prompt."""
    function = getattr(ask, "func", ask)  # of a partial
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    held = [
        *getattr(ask, "args", ()),
        *getattr(ask, "keywords", {}).values(),
        *(cell.cell_contents for cell in getattr(function, "__closure__", None) or ()),
        *(getattr(function, "__defaults__", None) or ()),
        *(getattr(function, "__globals__", {}).get(name) for name in (code.co_names if code else ())),
        *getattr(getattr(function, "__self__", function), "__dict__", {}).values(),
    ]
    name = getattr(function, "__qualname__", type(function).__name__)
    return xxhash.xxh3_64_hexdigest(
        repr([name, _steps(code), [text for text in held if isinstance(text, str)]]).encode()
    )


def _steps(code: Any) -> Any:
    """Without its file and line, which a notebook changes at every run."""
    return [code.co_code, code.co_names, list(map(_steps, code.co_consts))] if isinstance(code, CodeType) else code
