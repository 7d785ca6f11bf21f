"""What `--loss`, `--method` and `--hp` choose."""

import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.declaration import Method, MethodConfig
from hf_margctrl.methods.users import method_named


@dataclass(frozen=True)
class Choice:
    """A margin loss on its own (`method is loss`), or a procedure that trains with one."""

    method: Method
    loss: Method

    @property
    def parts(self) -> list[Method]:
        return [self.method] if self.method is self.loss else [self.method, self.loss]

    @property
    def name(self) -> str:
        return "+".join(part.name for part in self.parts if part is self.method or part.name != "erm")

    @property
    def title(self) -> str:
        return " with ".join(part.title for part in self.parts if part is self.method or part.name != "erm")

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {name: entry for part in self.parts for name, entry in part.hyperparameters.items()}

    def parse(self, assignments: Iterable[str]) -> dict[str, Any]:
        """Read and check `name=value` pairs."""
        annotations = {name: hint for part in self.parts for name, hint in typing.get_type_hints(part.config).items()}
        values = {}
        for assignment in assignments:
            name, equals, text = assignment.partition("=")
            if name not in annotations:
                raise unknown(f"hyperparameter of {self.name}:", name, annotations)
            if not equals:
                raise InputError(f"--hp takes name=value pairs: write {name}=VALUE.")
            values[name] = _parse_value(name, text.strip(), annotations[name])
        self.configs(values)
        return values

    def configs(self, values: Mapping[str, Any]) -> dict[str, MethodConfig]:
        """The trainer's `method_config`, and its `loss_config` if it is a procedure."""
        return {
            argument: part.config(**{name: value for name, value in values.items() if name in part.hyperparameters})
            for argument, part in zip(("method_config", "loss_config"), self.parts, strict=False)
        }

    def trainer_keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self.configs(values) | {name: values[name] for name in self.method.keywords if name in values}


def choose(loss: str, method: str | None = None) -> Choice:
    """`choose("dfr")` is short for `choose("erm", "dfr")`."""
    margin_loss, procedure = method_named(loss), method_named(method or loss, "method")
    if method in (None, loss) or (procedure.loss_function and loss == "erm"):
        return Choice(procedure, procedure if procedure.loss_function else METHODS["erm"])
    if procedure.tunes_itself and loss != "erm":
        raise InputError(f"{procedure.name} chooses its own loss. Use --loss {procedure.name} alone.")
    if margin_loss.extends:
        raise InputError(
            f"To combine {margin_loss.name} with {procedure.name}, derive it from {procedure.trainer_name}."
        )
    if procedure.loss_function or not margin_loss.loss_function:
        losses = [name for name, entry in METHODS.items() if entry.loss_function]
        procedures = [name for name, entry in METHODS.items() if not (entry.loss_function or entry.tunes_itself)]
        raise InputError(
            f"--method {method} cannot be combined with --loss {loss}. Combine one of the methods "
            f"({', '.join(procedures)}) with one of the losses ({', '.join(losses)})."
        )
    return Choice(procedure, margin_loss)


def _parse_value(name: str, text: str, annotation: Any) -> Any:
    options = typing.get_args(annotation) or (annotation,)
    per_class = any(typing.get_origin(option) is Mapping for option in options)
    if any(typing.get_origin(option) is typing.Literal and text in typing.get_args(option) for option in options):
        return text
    try:
        if type(None) in options and text.lower() in ("none", "null"):
            return None
        if bool in options:
            return {"true": True, "false": False}[text.lower()]
        if per_class and ":" in text:
            pairs = (item.rpartition(":") for item in text.split(","))
            return {label.strip(): float(number) for label, _, number in pairs}
        if per_class and "," in text:
            return [float(number) for number in text.strip("[]()").split(",")]
        return float(text) if float in options else int(text) if int in options else text
    except (ValueError, KeyError):
        expected = "true or false" if bool in options else "a number" if float in options else "a whole number"
        if per_class:
            expected += ", one for each class (1,2) or numbers by class name (cat:1,dog:2)"
        raise InputError(f"--hp {name}={text}: expected {expected}.") from None
