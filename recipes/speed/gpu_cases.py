"""The checks of gpu_check.py. A run passes if its saved model, in float32 on the CPU, gives its stored predictions."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax
from speed import gpu_inputs

import hf_margctrl as mc
from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.run import fast_path
from hf_margctrl.api.run.fast_path import lacking_to_compile
from hf_margctrl.cli import main, parse_settings
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.modalities import image_batches
from hf_margctrl.data.rows import rows_of
from hf_margctrl.methods import METHODS
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.inference import predict_logits
from hf_margctrl.models.loading import load_processor
from hf_margctrl.results.stored import read_predictions

FEW_STEPS = "--max_steps 12 --per_device_train_batch_size 16 --eval_steps 6 --disable_tqdm true"
TOLERANCE = 0.05  # of the probabilities' spread. Convolutions on a GPU keep 10 bits of each factor


@dataclass(frozen=True)
class Case:
    inputs: Path
    folder: Path
    small: bool

    def data(self, model: str) -> list[str]:
        if model in ("resnet", "vit", "convnet-small"):
            return ["--dataset", str(self.inputs / "images"), "--group_columns", "place"]
        read = ["--feature_columns", "quiet", "loud"] if model in ("mlp", "linear") else ["--text_column", "text"]
        return [
            "--dataset",
            str(self.inputs / "table.csv"),
            "--label_column",
            "label",
            "--group_columns",
            "place",
            *read,
        ]

    def flags(self, model: str, flags: str = "") -> list[str]:
        named = str(self.inputs / model) if (self.inputs / model).exists() else model
        return [*self.data(model), "--model", named, *FEW_STEPS.split(), *flags.split()]

    def command(self, name: str, *flags: str) -> Path:
        assert main([name, "--output_dir", str(self.folder / name), *flags]) == 0, f"`{name}` failed"
        return self.folder / name


def needs_gpus(n_gpus: int = 1) -> None:
    if torch.cuda.device_count() < n_gpus:
        raise SkipTest("needs a GPU" if n_gpus == 1 else f"needs {n_gpus} GPUs")


def assert_near(probabilities: np.ndarray, expected: np.ndarray) -> None:
    gap, spread = np.abs(probabilities - expected).mean(), expected.std(axis=0).mean()
    print(message := f"probabilities differ by {gap:.2g}, and spread by {spread:.2g}")
    assert gap < TOLERANCE * spread, message


def assert_reproduced(run: Path, flags: list[str]) -> None:
    settings, model = parse_settings("train", flags), mc.load_model(run).cpu()
    task = load_task(**settings.data_keywords())
    logits = predict_logits(model, rows_of(task, "test", load_processor(str(run), model)))
    probabilities = expit(logits).T.reshape(-1, 1) if task.is_multi_label else softmax(per_class(logits), axis=1)
    assert_near(probabilities, stored_probabilities(run))


def stored_probabilities(run: Path) -> np.ndarray:
    rows = read_predictions(run)["test"]
    return expit(rows.log_odds)[:, None] if rows.is_multi_label else softmax(rows.logits, axis=1)


def trains(case: Case, model: str = "resnet", flags: str = "--loss sd") -> Path:
    given = case.flags(model, flags)
    assert_reproduced(run := case.command("train", *given), given)
    return run


def in_precision(case: Case, flag: str, method: str) -> None:
    if flag == "fp16":
        needs_gpus()
    elif not torch.cuda.is_available():
        flag += " --use_cpu"
    elif not torch.cuda.is_bf16_supported(including_emulation=False):
        raise SkipTest("this GPU has no bf16")
    trains(case, flags=f"--loss {method} --{flag}")


def compiled(case: Case, model: str, flags: str) -> None:
    if not case.small and (lacking := lacking_to_compile()):
        raise SkipTest(f"needs {lacking}")
    trains(case, model, f"{flags} --torch_compile_backend {'eager' if case.small else 'inductor'}")


def long_run(case: Case) -> None:
    """Compiled by default, as CUDA graphs."""
    needs_gpus()
    fast_path.IMAGES_THAT_REPAY_COMPILING = 0
    run = trains(case, flags="--loss sd --max_steps 36")
    assert mc.load_result(run).record["settings"]["torch_compile_mode"] == "reduce-overhead"
    swept = case.command("sweep", *case.flags("resnet", "--loss erm sd --trials 2 --seeds 0"))
    assert len(pd.read_csv(swept / "table.csv")) >= 2


def resident_cache(case: Case) -> None:
    needs_gpus()
    settings = parse_settings("train", case.flags("resnet"))
    rows, numbers = prepare(settings, torch.device("cuda")).splits["train"], np.array([5, 0, 5, 9])
    assert "pixels" not in rows.inputs.fetch(numbers), "the images are not on the GPU"
    decoded = prepare(settings, torch.device("cpu")).raw_splits["train"].batch(numbers)
    torch.testing.assert_close(rows.batch(numbers, "cuda"), decoded, check_device=False)


def cache_on_disk(case: Case) -> None:
    """As when the images do not fit on the GPU, and loader processes bring them."""
    image_batches.GPU_SHARE_FOR_IMAGES = 0
    trains(case)


def resumes(case: Case) -> None:
    flags = "--loss lff --save_steps 6 --save_total_limit 2"
    checkpoint = trains(case, flags=flags) / "checkpoint-6"
    again = Case(case.inputs, case.folder / "again", case.small)
    resumed = trains(again, flags=f"{flags} --resume_from_checkpoint {checkpoint}")
    # Training in bf16 is not repeated to the last digit on a GPU, so only where it went on is compared.
    assert mc.load_result(resumed).record["history"]["validation"]["step"] == [6, 12]


def sweeps(case: Case) -> None:
    flags = case.flags("resnet", "--freeze_backbone --loss erm sd dfr --trials 2 --seeds 0")
    assert (case.command("sweep", *flags) / "results.json").exists()


def audits(case: Case, model: str) -> None:
    run = trains(case, model)
    audited = case.command("audit", "--model", str(run), *case.data(model), "--discover", "true")
    (rows,), tested = read_predictions(audited).values(), read_predictions(run)["test"].row_ids.to_pylist()
    place_of = {row_id: place for place, row_id in enumerate(rows.row_ids.to_pylist())}
    assert_near(softmax(rows.logits[[place_of[row_id] for row_id in tested]], axis=1), stored_probabilities(run))
    assert not mc.load_result(audited).record.shortcuts.get("failed")


def repairs(case: Case, model: str, shortcut: str) -> None:
    flags = case.flags(model, f"--model {trains(case, model)} --shortcut {shortcut}")
    assert_reproduced(case.command("repair", *flags), case.flags(model))


def predicts(case: Case) -> None:
    run, table, output = trains(case, "bert"), case.inputs / "table.csv", case.folder / "predicted.csv"
    assert main(["predict", "--model", str(run), "--dataset", str(table), "--output_file", str(output)]) == 0
    rows, model = pd.read_csv(output), mc.load_model(run).cpu()
    tokens = mc.load_result(run).processing_class(list(rows.text), padding=True, return_tensors="pt")
    with torch.no_grad():
        assert_near(rows.iloc[:, -2:].to_numpy(), model(**tokens).logits.softmax(dim=1).numpy())


def on_two_gpus(case: Case) -> None:
    needs_gpus(2)
    recipes, flags = Path(__file__).parents[1], case.flags("resnet", "--loss rebias --per_device_train_batch_size 8")
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        recipes / "accelerate/multi_gpu.yaml",
    ]
    subprocess.run([*launch, recipes / "train.py", "--output_dir", case.folder / "run", *flags], check=True)
    assert_reproduced(case.folder / "run", flags)


def method_flags(name: str) -> tuple[str, str]:
    """The model, and the flags. XRM's twins must learn something in a few steps."""
    return {"biased": "convnet-small", "xrm": "mlp"}.get(name, "resnet"), f"--loss {name}"


# The slowest come first.
CHECKS: dict[str, Callable[[Case], Any]] = {
    "compile": partial(compiled, model="resnet", flags="--loss sd"),
    "long-run": long_run,
    "compile-with-features": partial(compiled, model="resnet", flags="--loss cnc"),
    "compile-top-layers": partial(compiled, model="vit", flags="--loss sd --train_layers 1"),
    "two-gpus": on_two_gpus,
    **{name: lambda case, name=name: trains(case, *method_flags(name)) for name in METHODS},
    "bf16": partial(in_precision, flag="bf16", method="sd"),
    "bf16-two-models": partial(in_precision, flag="bf16", method="rebias"),
    "bf16-refit": partial(in_precision, flag="bf16", method="dfr"),
    "fp16": partial(in_precision, flag="fp16", method="sd"),
    "fp16-two-models": partial(in_precision, flag="fp16", method="rebias"),
    "resident-cache": resident_cache,
    "cache-on-disk": cache_on_disk,
    "no-fast-path": partial(trains, flags="--loss sd --fast_path false"),
    "frozen": partial(trains, flags="--loss auto --freeze_backbone"),
    "frozen-text": partial(trains, model="bert", flags="--loss sd --freeze_backbone"),
    "top-layers": partial(trains, model="vit", flags="--loss sd --train_layers 1"),
    "top-layers-text": partial(trains, model="bert", flags="--loss sd --train_layers 1"),
    "lora": partial(trains, model="bert", flags="--loss sd --lora"),
    "several-labels": partial(trains, model="bert", flags="--loss group-dro --multi_label --label_column first second"),
    "resume": resumes,
    "sweep": sweeps,
    "audit": partial(audits, model="resnet"),
    "audit-text": partial(audits, model="bert"),
    "repair": partial(repairs, model="resnet", shortcut="column:place"),
    "repair-text": partial(repairs, model="bert", shortcut="words:film"),
    "predict": predicts,
}


def check(name: str, root: Path, small: bool) -> None:
    torch.set_num_threads(2)  # several checks run at a time
    CHECKS[name](Case(root / "inputs", root / name, small))


def make_inputs(folder: Path, small: bool) -> tuple[list[str], list[str]]:
    """Returns the checks' names, and the flags of what is timed."""
    if not small and not torch.cuda.is_available():
        raise SkipTest("torch sees no GPU. On a CPU, add --small.")
    gpu_inputs.write_images(folder / "images", 240, (40, 40))
    gpu_inputs.write_table(folder / "table.csv", 400)
    gpu_inputs.save_timm_model(folder / "resnet", "test_resnet", 32, folder / "images")
    gpu_inputs.save_transformers(folder)
    if small:
        return list(CHECKS), ["--dataset", f"{folder}/images", "--model", f"{folder}/resnet", "--image_size", "32"]
    gpu_inputs.write_images(folder / "photos", 2400, (500, 375))
    gpu_inputs.save_timm_model(folder / "resnet50", "resnet50", 224, folder / "photos")
    return list(CHECKS), ["--dataset", f"{folder}/photos", "--model", f"{folder}/resnet50"]
