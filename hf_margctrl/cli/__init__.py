"""The `hf-margctrl` command: flags in, settings out. Nothing heavy is imported before they are valid."""

import argparse
import atexit
import dataclasses
import errno
import gc
import io
import logging
import os
import pkgutil
import sys
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NoReturn

from hf_margctrl import __version__
from hf_margctrl.cli.memory import keep_freed_memory
from hf_margctrl.cli.stops import explain_stop, release_quietly
from hf_margctrl.compat import close_progress_bars
from hf_margctrl.data.processes import is_main_process
from hf_margctrl.errors import GateFailed, InputError, TrainingDiverged, unknown
from hf_margctrl.settings.flags import assignments, with_lone_values, without_none


@dataclasses.dataclass(frozen=True)
class Command:
    summary: str
    settings: str
    workflow: str
    less_memory: str = ""


# Other settings make another run, which cannot continue from what is kept.
SMALLER_TRAINING = (
    "To need less, start afresh (--overwrite_output_dir) with --freeze_backbone or a lower "
    "--per_device_train_batch_size, --per_device_eval_batch_size, --image_size or --max_length."
)

SMALLER_PASS = "To need less, lower --per_device_eval_batch_size or --max_length, or pass --use_cpu."
COMMANDS = {
    "train": Command(
        "train a classifier, and report each group's accuracy",
        "hf_margctrl.settings.train:TrainSettings",
        "hf_margctrl.cli.train:train",
        SMALLER_TRAINING,
    ),
    "sweep": Command(
        "tune several methods on equal budgets, and tabulate their winners over seeds",
        "hf_margctrl.settings.sweep:SweepSettings",
        "hf_margctrl.cli.sweep:sweep",
        SMALLER_TRAINING,
    ),
    "audit": Command(
        "find the shortcuts of any classifier, of its stored predictions or of a dataset",
        "hf_margctrl.settings.audit:AuditSettings",
        "hf_margctrl.cli.audit:audit",
        SMALLER_PASS,
    ),
    "repair": Command(
        "train a shortcut out of a classifier that you have, and say whether that worked",
        "hf_margctrl.settings.repair:RepairSettings",
        "hf_margctrl.cli.train:repair",
        SMALLER_TRAINING.replace(", --image_size", ""),
    ),
    "predict": Command(
        "add a classifier's prediction and probabilities to each row",
        "hf_margctrl.settings.predict:PredictSettings",
        "hf_margctrl.cli.predict:predict",
        SMALLER_PASS,
    ),
    "export": Command(
        "write the rows with a shortcut edited out, to train any model elsewhere",
        "hf_margctrl.settings.export:ExportSettings",
        "hf_margctrl.cli.export:export",
    ),
    "compare": Command(
        "put runs side by side, with an interval on each difference in worst-group accuracy",
        "hf_margctrl.settings.compare:CompareSettings",
        "hf_margctrl.cli.compare:compare",
    ),
    "push": Command(
        "upload a finished run to the Hub, or retry an upload that failed",
        "hf_margctrl.settings.push:PushSettings",
        "hf_margctrl.cli.push:push",
    ),
}

OBJECTS_BETWEEN_COLLECTIONS = 100_000
# A settings class with this field receives the flags that are not its own.
PASSED_ON = "training_flags"
UNUSABLE_PATH = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    kept, less_memory = "Nothing was changed.", ""
    try:
        command = _choose_command(arguments)
        settings = parse_settings(arguments[0], arguments[1:])
        _log_to_terminal()
        kept = getattr(settings, "when_stopped", "Unfinished work is not kept: run the same command again.")
        less_memory = command.less_memory
        if getattr(settings, "fast_path", False):
            keep_freed_memory()
        with _collecting_seldom():
            pkgutil.resolve_name(command.workflow)(settings)
    except (Exception, KeyboardInterrupt) as error:
        kept = " ".join(getattr(error, "__notes__", [kept])) if isinstance(error, KeyboardInterrupt) else kept
        if ending := explain_stop(error, kept, less_memory) or _explain_failure(error):
            release_quietly(error)
            return _fail(*ending)
        raise
    return 0


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Importing torch and transformers makes a million objects that stay. Searching them costs seconds, at exit too."""
    thresholds = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def parse_settings(name: str, arguments: Sequence[str]) -> Any:
    """The settings of command `name`. Flags override the `--config` file, which overrides the defaults."""
    settings_class = pkgutil.resolve_name(COMMANDS[name].settings)
    parser = _parser_for(name, settings_class)
    if config := parser.parse_known_args(arguments)[0].__dict__.get("config"):
        arguments = [*_flags_in_file(Path(config)), *arguments]
    parsed, others = parser.parse_known_args(arguments)
    values = {key: value for key, value in vars(parsed).items() if key != "config"}
    own_flags = [field.name for field in dataclasses.fields(settings_class)]
    if PASSED_ON in own_flags:
        values[PASSED_ON] = others
    elif others:
        raise unknown("flag", others[0], [f"--{flag}" for flag in own_flags])
    return settings_class(**with_lone_values(settings_class, values))


def _choose_command(arguments: list[str]) -> Command:
    parser = Parser(prog="hf-margctrl", description="Find the shortcuts a classifier leans on, and train them out.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return COMMANDS[parser.parse_args(arguments[:1]).command]


def _parser_for(name: str, settings_class: type) -> Parser:
    parser = Parser(
        prog=f"hf-margctrl {name}",
        usage="%(prog)s [flags]",
        description=COMMANDS[name].summary,
        epilog=getattr(settings_class, "epilog", str)(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", help="a YAML file of flags, which those on the command line override")
    annotations = typing.get_type_hints(settings_class)
    fields = {field.name: field for field in dataclasses.fields(settings_class) if "help" in field.metadata}
    for owner in settings_class.__mro__[:-1]:
        section = parser.add_argument_group((owner.__doc__ or "").splitlines()[0])
        for key in vars(owner).get("__annotations__", {}):
            if field := fields.pop(key, None):
                flag = key if field.metadata["positional"] else f"--{key}"
                section.add_argument(flag, help=_help_for(field), **_argument_options(key, annotations[key]))
    return parser


def _help_for(field: dataclasses.Field) -> str:
    has_default = field.default not in (None, "", dataclasses.MISSING) and field.default is not False
    return (field.metadata["help"] + (f" (default: {field.default})" if has_default else "")).replace("%", "%%")


def _argument_options(key: str, annotation: Any) -> dict[str, Any]:
    annotation = without_none(annotation)
    if typing.get_origin(annotation) is list:
        # Other lists are replaced when repeated, so that a flag overrides a --config file.
        repeated = {"action": "extend"} if key in ("hp", "shortcut", "not_shortcut", "gate") else {}
        return {**_argument_options("", typing.get_args(annotation)[0]), "nargs": "+", **repeated}
    if typing.get_origin(annotation) is Literal:
        return {"choices": typing.get_args(annotation)}
    if annotation is bool:
        return {"nargs": "?", "const": True, "type": _boolean, "metavar": "BOOL"}
    return {"type": annotation}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "yes", "1")


def _flags_in_file(path: Path) -> list[str]:
    import yaml

    try:
        # BaseLoader keeps each value as typed: `no` stays a word and 1e-4 is read by the flag that it belongs to.
        content = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read --config {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"--config {path} must hold `flag: value` lines, such as `loss: sd`.")
    flags = []
    for key, value in content.items():
        if isinstance(value, dict):
            value = assignments(value)
        if value not in ("", "null", "~", []):
            flags += [f"--{key}", *map(str, value)] if isinstance(value, list) else [f"--{key}={value}"]
    return flags


def _log_to_terminal() -> None:
    logger = logging.getLogger("hf_margctrl")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")


def _explain_failure(error: BaseException) -> tuple[int, str] | None:
    if isinstance(error, InputError):
        return 2, f"error: {error}"
    if isinstance(error, GateFailed):
        return 3, str(error)
    if isinstance(error, TrainingDiverged):
        return 1, f"error: {error}"
    if isinstance(error, OSError) and error.errno in UNUSABLE_PATH and error.filename:
        return 2, f"error: Cannot use {error.filename}: {error.strerror}. Check its permissions, or name another path."
    return None


def _fail(status: int, message: str) -> int:
    # An open progress bar would share the message's line, and draw itself again below it.
    close_progress_bars()
    print(f"hf-margctrl: {message}", file=sys.stderr)
    return status
