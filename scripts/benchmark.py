"""Times deferkit's training against a conventional loop and a bare one, on CIFAR-10.

Two loops take short turns in one process, on the same network, images and threads. Each epoch ends
with a validation pass. Whole commands are timed too. Each figure is the median of its repeats, with
their range. Compare the ratios within a run; run nothing else meanwhile.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms

from deferkit.cli.main import exit_status
from deferkit.core.allocator import keeping_freed_memory
from deferkit.core.cases import Cases, Dataset
from deferkit.core.components import chosen
from deferkit.core.errors import require
from deferkit.core.hardware import Hardware
from deferkit.core.task import Task
from deferkit.data import SourceDataModule
from deferkit.data.cifar10 import Cifar10
from deferkit.data.datamodule import DeferralDataModule
from deferkit.experts import ClassSubsetExpert
from deferkit.modules import ClassifierModule, JointModule, StagedModule
from deferkit.networks import Architecture, PaperCNN
from deferkit.training.containing import ASK_THE_DRIVER
from deferkit.training.devices import device_for, precision_for
from deferkit.training.loggers.base import Tracker
from deferkit.training.loggers.csv_file import MetricsFile
from deferkit.training.stage import Stage
from deferkit.training.stage_cache import CachingFitter

sys.path.insert(0, str(Path(__file__).parents[1]))
from scripts import benchmark_commands
from scripts.benchmark_turns import side_by_side, steady

BATCH, EPOCHS = 128, 2
# Training images in an epoch, so that each takes a few seconds on a small machine.
CPU_CASES = {"cnn-1": 45_000, "cnn-20": 25_600, "cnn-100-wide": 5_120}
QUIET = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)
DEVICE = device_for(Hardware())

Batches = Callable[[], Iterable[tuple[Tensor, Tensor]]]


def plain_loop(
    network: nn.Module, train: Batches, validation: Batches, *, tuned: bool = False
) -> Iterator[None]:
    optimiser = torch.optim.AdamW(network.to(DEVICE).parameters(), fused=tuned or None)
    half = tuned and precision_for(Hardware(), DEVICE) == "bf16-mixed"
    casting = torch.autocast(DEVICE.type, torch.bfloat16, enabled=half)
    for _ in range(EPOCHS):
        for images, labels in train():
            optimiser.zero_grad()
            with casting:
                loss = cross_entropy(network(images.to(DEVICE)), labels.to(DEVICE))
            loss.backward()
            optimiser.step()
            yield
        with torch.no_grad(), casting:
            right = [
                (network(x.to(DEVICE)).argmax(1) == y.to(DEVICE)).sum() for x, y in validation()
            ]
        int(sum(right))


def conventional(architecture: PaperCNN, dataset: Dataset) -> Iterator[None]:
    """The authors' kind of loop: per-item transforms, a DataLoader and default settings."""
    prepare = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    )

    class Items(torch.utils.data.Dataset):
        def __init__(self, cases: Cases) -> None:
            self.pixels, self.labels = cases.inputs.transpose(0, 2, 3, 1), cases.labels

        def __len__(self) -> int:
            return len(self.labels)

        def __getitem__(self, row: int) -> tuple[Tensor, int]:
            return prepare(Image.fromarray(self.pixels[row])), int(self.labels[row])

    width, (first, second) = architecture.channels, architecture.hidden
    network = nn.Sequential(
        *(nn.Conv2d(3, width, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(width, width, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(25 * width, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()),
        nn.Linear(second, 10),
    )
    train = DataLoader(Items(dataset.train), BATCH, shuffle=True)
    validation = DataLoader(Items(dataset.validation), BATCH)
    yield from plain_loop(network, lambda: train, lambda: validation)


def resident(cases: Cases) -> Batches:
    pixels = torch.from_numpy(np.ascontiguousarray(cases.inputs.transpose(0, 2, 3, 1)))
    pixels, labels = pixels.to(DEVICE), torch.from_numpy(cases.labels).to(DEVICE)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(labels), device=DEVICE).split(BATCH):
            yield pixels.index_select(0, rows).permute(0, 3, 1, 2), labels[rows]

    return batches


def network_of(architecture: PaperCNN, dataset: Dataset) -> nn.Module:
    task = Task((3, 32, 32), dataset.classes, mean=(128.0,) * 3, std=(64.0,) * 3)
    return architecture.classifier(task)


def bare(architecture: PaperCNN, dataset: Dataset) -> Iterator[None]:
    """The limit: deferkit's own network, layout and allocator, with nothing around the steps."""
    train, validation = resident(dataset.train), resident(dataset.validation)
    yield from plain_loop(network_of(architecture, dataset), train, validation, tuned=True)


def lightning(architecture: PaperCNN, dataset: Dataset) -> None:
    """The bare loop's work in the least LightningModule, with no logs, callbacks or scheduler."""

    class Least(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network_of(architecture, dataset)

        def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            return cross_entropy(self.network(batch[0]), batch[1])

        def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
            (self.network(batch[0]).argmax(1) == batch[1]).sum()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), fused=True)

    class Loader:
        def __init__(self, cases: Cases) -> None:
            self.batches, self.length = resident(cases), -(-len(cases) // BATCH)

        def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
            return iter(self.batches())

        def __len__(self) -> int:
            return self.length

    with keeping_freed_memory():
        trainer = plain_trainer(precision=precision_for(Hardware(), DEVICE))
        trainer.fit(Least(), Loader(dataset.train), Loader(dataset.validation))


def plain_trainer(**flags: str) -> Trainer:
    return Trainer(max_epochs=EPOCHS, devices=1, num_sanity_val_steps=0, **QUIET, **flags)


def deferkit(architecture: PaperCNN, dataset: Dataset) -> None:
    """A stage as `deferkit train` runs it, with its progress, log, checkpoints and cache."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), DeferralDataModule(dataset, batch_size=BATCH)
        metrics = MetricsFile(folder, Tracker())
        fitter = CachingFitter(Hardware(), metrics.epoch, folder=folder / "run")
        module = ClassifierModule(architecture.classifier(data.task))
        fitter.fit(Stage("classifier", module, data.without_answers(), EPOCHS, shared=True))


def module_against_its_bare_loop(name: str, folder: Path, cases: int, repeats: int) -> list[float]:
    """A module's speed in a plain Trainer, over that of its loss in a loop on the same batches."""
    data = SourceDataModule(
        Cifar10(root=str(folder), download=False, train_cases=cases), ClassSubsetExpert(k=5)
    )
    data.setup("fit")
    task, cnn = replace(data.task, mean=(), std=()), PaperCNN(channels=20)

    def module() -> JointModule:
        if name == "StagedModule":
            return StagedModule(cnn.classifier(task), cnn.rejector(task))
        return JointModule.from_network(
            cnn.classifier(replace(task, classes=(*task.classes, "defer")))
        )

    def in_a_trainer() -> None:
        plain_trainer().fit(module(), datamodule=data)

    def in_a_loop() -> Iterator[None]:
        trained = module().to(DEVICE)
        optimiser = torch.optim.AdamW(trained.parameters(), fused=True)
        for _ in range(EPOCHS):
            for batch in data.train_dataloader():
                optimiser.zero_grad()
                trained.per_case_loss(batch).mean().backward()
                optimiser.step()
                yield
            with torch.no_grad():
                sum(float(trained.per_case_loss(batch).sum()) for batch in data.val_dataloader())

    side_by_side(in_a_trainer, in_a_loop())
    ours, theirs = steady(lambda: side_by_side(in_a_trainer, in_a_loop()), repeats).T
    return (theirs / ours).tolist()


def samples_per_second(
    fit: Callable, rival: Callable, name: str, whole: Dataset, cases: int, repeats: int
) -> np.ndarray:
    """(repeats, 2), for the fit and its rival."""
    architecture = chosen("model", name, Architecture)

    def first(count: int) -> Dataset:
        train, validation = whole.train.take(slice(count)), whole.validation.take(slice(count // 9))
        return replace(whole, train=train, validation=validation)

    def pair(dataset: Dataset) -> tuple[float, float]:
        return side_by_side(partial(fit, architecture, dataset), rival(architecture, dataset))

    pair(first(BATCH))
    dataset = first(cases)
    return EPOCHS * len(dataset.train) / steady(partial(pair, dataset), repeats)


def loop_rows() -> Iterator[tuple[str, str, Callable, Callable]]:
    """Each row's words, network, fit and rival."""
    yield "Lightning alone, in speed against cnn-1's bare loop", "cnn-1", lightning, bare
    for name in CPU_CASES:
        yield f"{name}, in speed against the authors' kind of loop", name, deferkit, conventional
        yield f"{name}, in speed against the bare loop", name, deferkit, bare


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data", metavar="DIR", help="CIFAR-10's root")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--cases", type=int, help="training images in an epoch")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--loops-only", action="store_true", help="do not time whole commands")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows with this in the name")
    options = parser.parse_args()
    rows = []
    if not options.loops_only:
        rows += benchmark_commands.rows(options.data.resolve(), options.repeats, options.only)
    # A plain script would not have imported Lightning, and so would not be slowed by this.
    os.environ.pop(ASK_THE_DRIVER, None)
    speeds: dict[str, dict[str, float]] = {}
    for work, name, *loops in loop_rows():
        if options.only not in work:
            continue
        whole = Cifar10(root=str(options.data), download=False).load(0)
        cases = options.cases or (CPU_CASES[name] if DEVICE.type == "cpu" else len(whole.train))
        rates = samples_per_second(*loops, name, whole, cases, options.repeats)
        medians = np.median(rates, axis=0)
        for loop, median in zip(loops, medians, strict=True):
            speeds.setdefault(name, {})[loop.__name__] = median
        detail = "{:,.0f} images a second against {:,.0f}".format(*medians)
        rows.append(benchmark_commands.Row(work, (rates[:, 0] / rates[:, 1]).tolist(), "×", detail))
    for name in ("StagedModule", "the K + 1 network"):
        work = f"{name}, in speed against its bare loop"
        if options.only in work:
            cases = options.cases or CPU_CASES["cnn-20"]
            ratios = module_against_its_bare_loop(name, options.data, cases, options.repeats)
            rows.append(benchmark_commands.Row(work, ratios, "×"))
    require(rows, f"No row has {options.only!r} in its name. Try --only 'live DoD', for example.")
    machine = {"device": DEVICE.type, "threads": torch.get_num_threads()}
    if options.json:
        found = {"samples_per_second": speeds, "rows": [row._asdict() for row in rows]}
        print(json.dumps({"format": 2, **machine, **found}, indent=1))
    else:
        print(f"On {machine['device']}, with {machine['threads']} thread(s):", *rows, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
