"""The arms of benchmark_speed.py."""

import contextlib
import copy
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from transformers import Trainer, TrainerCallback, TrainingArguments, default_data_collator

from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.run.arguments import given_arguments
from hf_margctrl.api.run.plan import build_trainer, plan_run
from hf_margctrl.cli import parse_settings
from hf_margctrl.cli.memory import keep_freed_memory
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.rows import rows_of
from hf_margctrl.methods import METHODS
from hf_margctrl.models.building import blueprint_for
from hf_margctrl.models.heads import headless
from hf_margctrl.models.inference import cheapest_order, logit_batches
from hf_margctrl.trainers.compat import use_one_gpu

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
LONG_RUN_EXAMPLES = 1_000_000


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.time()


class Clock(TrainerCallback):
    """Times the steps that follow the warm-up, and then ends the run."""

    def __init__(self, job: Any) -> None:
        self.job, self.steps = job, 0

    def tick(self) -> bool:
        self.steps += 1
        if self.steps == self.job.warm_up:
            self.start = now()
        if done := self.steps == self.job.warm_up + self.job.steps:
            self.speed = self.job.steps * self.job.batch_size / (now() - self.start)
        return done

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop = self.tick()

    def result(self) -> list[dict]:
        return [{"examples_per_second": self.speed, "start_up_seconds": self.start - self.job.started}]


class Examples(torch.utils.data.Dataset):
    """The training split as research code reads it: each JPEG is decoded whenever it is used."""

    def __init__(self, job: Any, padding: str | bool, augment: bool = True) -> None:
        settings = job.settings
        task = load_task(**settings.data_keywords())
        blueprint = blueprint_for(task, settings.model, image_size=settings.image_size)
        self.model, self.processor = blueprint.build()[0], blueprint.processor
        self.rows = task.splits["train"].with_format("arrow")[:].to_pylist()
        self.tokens = self.transform = None
        if task.kind == "text":
            texts = [row["text"] for row in self.rows]
            self.tokens = self.processor(texts, truncation=True, max_length=job.padded_length, padding=padding)
        elif augment:
            crop = transforms.RandomResizedCrop(settings.image_size or 224, scale=(0.5, 1))
            normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
            self.transform = transforms.Compose(
                [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalise]
            )
        else:
            self.transform = lambda image: self.processor(image, return_tensors="pt")["pixel_values"][0]
        self.repeats = 1 + (job.warm_up + job.steps) * job.batch_size // len(self.rows)

    def __len__(self) -> int:
        return len(self.rows) * self.repeats  # one long epoch, so that restarting workers is not held against A and B

    def __getitem__(self, index: int) -> dict[str, Any]:
        index %= len(self.rows)
        row = self.rows[index]
        if self.tokens:
            return {name: values[index] for name, values in self.tokens.items()} | {"labels": row["label"]}
        return {"pixel_values": self.transform(Image.open(row["image"]["path"]).convert("RGB")), "labels": row["label"]}


def plain_loop(job: Any) -> list[dict]:
    examples, clock = Examples(job, "max_length"), Clock(job)
    model = examples.model.to(DEVICE).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
    for batch in DataLoader(
        examples, job.batch_size, True, num_workers=4, collate_fn=default_data_collator, pin_memory=ON_GPU
    ):
        loss = model(**{name: value.to(DEVICE) for name, value in batch.items()}).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if clock.tick():
            break
    return clock.result()


def steps_alone(job: Any) -> list[dict]:
    """What no trainer can beat: compiled steps on one batch that is on the device already."""
    examples, clock = Examples(job, padding=False), Clock(job)
    torch.backends.cudnn.benchmark = True
    batch = default_data_collator([examples[index] for index in range(job.batch_size)])
    pixels, labels = batch["pixel_values"].to(DEVICE, memory_format=torch.channels_last), batch["labels"].to(DEVICE)
    model = examples.model.to(DEVICE, memory_format=torch.channels_last).train()
    compiled, optimiser = (
        torch.compile(model, mode="reduce-overhead"),
        torch.optim.AdamW(model.parameters(), fused=True),
    )
    while True:
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(compiled(pixels).logits, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if clock.tick():
            return clock.result()


def stock_options(job: Any, examples: Examples) -> dict[str, Any]:
    arguments = TrainingArguments(
        job.folder,
        per_device_train_batch_size=job.batch_size,
        learning_rate=1e-5,
        bf16=ON_GPU,
        dataloader_num_workers=0 if examples.tokens else min(12, (os.cpu_count() or 2) - 1),
        save_strategy="no",
        report_to="none",
    )
    use_one_gpu(arguments, quietly=True)  # as the other arms do
    return {"model": examples.model, "args": arguments, "processing_class": examples.processor}


def stock_trainer(job: Any) -> list[dict]:
    examples, clock = Examples(job, padding=False), Clock(job)
    Trainer(train_dataset=examples, callbacks=[clock], **stock_options(job, examples)).train()
    return clock.result()


def ours(job: Any, planned_steps: int = 0) -> list[dict]:
    keep_freed_memory()
    job.settings.max_length = job.padded_length
    prepared, clock = prepare(job.settings, DEVICE), Clock(job)
    given = given_arguments(job.settings.training_flags) | {
        "per_device_train_batch_size": job.batch_size,
        "max_steps": max(planned_steps, job.warm_up + job.steps),
        "eval_strategy": "no",
        "save_strategy": "no",
    }
    trainer = build_trainer(
        prepared, plan_run(prepared, job.settings.choice, job.settings.plan_flags | given), job.folder
    )
    trainer.add_callback(clock)
    trainer.train()
    return clock.result()


def ours_in_a_long_run(job: Any) -> list[dict]:
    return ours(job, LONG_RUN_EXAMPLES // job.batch_size)


class TakesTurns(TrainerCallback):
    """Trainers in threads of their own step one at a time, in a ring, so that all meet the same machine noise."""

    def __init__(self) -> None:
        self.turn, self.next, self.seconds = threading.Semaphore(0), self, []
        self.clock = now if ON_GPU else time.process_time

    def wait(self) -> None:
        self.turn.acquire()
        self.started = self.clock()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.seconds.append(self.clock() - self.started)
        self.next.turn.release()
        self.wait()


def losses(job: Any) -> list[dict]:
    keep_freed_memory()
    examples = Examples(job, padding=False)
    one_batch = [examples[index] for index in range(job.batch_size)] * (job.warm_up + job.steps)
    # The second stock Trainer shows how large a difference is noise.
    classes = {"Trainer": Trainer, "Trainer again": Trainer}
    classes |= {m.trainer_name: m.trainer_class() for m in METHODS.values() if m.loss_function}
    options = stock_options(job, examples)
    vars(options["args"]).update(
        train_sampling_strategy="sequential", dataloader_num_workers=0, num_train_epochs=1, disable_tqdm=True
    )
    ring = [TakesTurns() for _ in classes]
    trainers = [
        trainer_class(train_dataset=one_batch, callbacks=[own], **options | {"model": copy.deepcopy(examples.model)})
        for trainer_class, own in zip(classes.values(), ring, strict=True)
    ]
    for own, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        own.next = following

    def run(trainer: Any, own: TakesTurns) -> None:
        own.wait()
        try:
            trainer.train()
        finally:
            own.next.turn.release(len(one_batch))

    ring[0].turn.release()
    with ThreadPoolExecutor(len(ring)) as threads:
        list(threads.map(run, trainers, ring))
    seconds = np.array([own.seconds[job.warm_up :] for own in ring])
    seconds *= np.median(seconds) / np.median(seconds, axis=0)  # takes out the drift that a lap shares
    return [
        {"arm": name, "examples_per_second": job.batch_size / np.median(part)}
        for name, own in zip(classes, seconds, strict=True)
        for part in np.array_split(own, min(job.rounds, job.steps))
    ]


def timed_pass(job: Any, run: Callable[[int], Any]) -> list[dict]:
    run(job.warm_up * job.batch_size)
    start = now()
    run(job.steps * job.batch_size)
    return [
        {"examples_per_second": job.steps * job.batch_size / (now() - start), "start_up_seconds": start - job.started}
    ]


def plain_pass(job: Any) -> list[dict]:
    examples = Examples(job, "max_length", augment=False)
    model = examples.model.to(DEVICE).eval()

    @torch.inference_mode()
    def run(n_rows: int) -> None:
        for batch in DataLoader(examples, job.batch_size, sampler=range(n_rows), collate_fn=default_data_collator):
            model(**{name: value.to(DEVICE) for name, value in batch.items() if name != "labels"})

    return timed_pass(job, run)


def our_pass(job: Any) -> list[dict]:
    keep_freed_memory()
    task = load_task(**job.settings.data_keywords())
    blueprint = blueprint_for(task, job.settings.model, image_size=job.settings.image_size)
    rows = rows_of(task, "train", blueprint.processor, max_length=job.padded_length)

    def order(n_rows: int) -> np.ndarray:
        return cheapest_order(rows.select(np.arange(n_rows)))

    with headless(blueprint.build()[0].to(DEVICE)) as model:
        return timed_pass(job, lambda n_rows: list(logit_batches(model, rows, order(n_rows))))


def run_arm(arm: str, job: Any, flags: list[str]) -> list[dict]:
    job.started, job.settings = time.time(), parse_settings("train", flags)
    with tempfile.TemporaryDirectory() as job.folder, contextlib.redirect_stdout(sys.stderr):
        results = globals()[arm](job)
    processor = torch.cuda.get_device_name() if ON_GPU else "CPU"
    shared = {
        "arm": arm,
        "hardware": f"{processor}, {os.cpu_count()} cores, torch {torch.__version__}",
        "peak_ram_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "peak_gpu_gb": torch.cuda.max_memory_reserved() / 1e9 if ON_GPU else 0,
    }
    return [shared | result for result in results]
