"""The training loop."""

import time
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from chanattn_kernels import use_backend

from . import checkpoints, divergence, environment, processes
from .data import Data, load_data
from .data.batches import derived_seed, evaluation_batches, training_batches
from .networks import NETWORKS, build_network
from .optimization import build_optimizer, learning_rate
from .recipes import FOLDER_OPTIONS
from .settings import Machine, Run
from .tasks import TASKS, Task

_STEPS_PER_SHOWN_LOSS = 50  # Reading the loss makes the host wait for the GPU.


def train(run: Run, machine: Machine) -> dict[str, Any]:
    """Trains, or resumes, or finds the run finished.

    Returns its `history` (the loss, seconds and test metrics of each epoch), its number of
    `parameters`, and the `environments` that it ran in.
    """
    with processes.one_per_machine_first():
        data = load_data(run.recipe, machine.data_root, NETWORKS[run.network].task)
    path = machine.out / run.folder_name(data.name) / "checkpoint.pt"
    settings = _deciding_settings(run, machine, data)
    saved = processes.from_first(lambda: checkpoints.load(path, settings))
    if saved and len(saved["result"]["history"]) == run.recipe.epochs:
        processes.say(f"{path.parent}: already finished")
        return saved["result"]

    trainer = _Trainer(run, machine, data)
    parameters = sum(weight.numel() for weight in trainer.model.parameters())
    result: dict[str, Any] = {"history": [], "parameters": parameters, "environments": []}
    if saved:
        result = saved["result"]
        for name, part in trainer.stateful.items():
            part.load_state_dict(saved[name])
    result["environments"].append(environment.describe(machine.device))
    done = len(result["history"])
    action = f"resuming after epoch {done}" if saved else "starting"
    processes.say(f"{path.parent}: {parameters:,} parameters, {action}")

    for epoch in range(done + 1, run.recipe.epochs + 1):
        with use_backend(run.backend):
            record = trainer.train_epoch(epoch) | trainer.evaluate()
        result["history"].append(record)
        processes.from_first(
            lambda: checkpoints.save(
                path, {"settings": settings, "result": result} | trainer.state()
            )
        )
        processes.say(f"epoch {epoch}/{run.recipe.epochs}: {summary(record)}")
    return result


def summary(record: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in record.items())


def _deciding_settings(run: Run, machine: Machine, data: Data) -> dict[str, Any]:
    """What must stay the same for a resumed run to be the same run."""
    return {
        "network": run.network,
        **asdict(run.attention),
        # The checksum covers what the options for folders change.
        **{name: value for name, value in asdict(run.recipe).items() if name not in FOLDER_OPTIONS},
        "data": data.name,  # Not its path: a folder may move.
        "classes": data.classes,
        "data_checksum": data.checksum,
        "backend": run.backend,
        "seed": run.seed,
        "device": machine.device.type,
        "precision": machine.precision,
        "channels_last": machine.channels_last,
        "processes": processes.count(),
    }


class _Trainer:
    def __init__(self, run: Run, machine: Machine, data: Data) -> None:
        self.run, self.machine, self.data = run, machine, data
        self.task: Task = TASKS[NETWORKS[run.network].task]
        torch.manual_seed(run.seed)
        model = build_network(run.network, run.attention, len(data.classes), run.recipe.image_size)
        # The stubs of Module.to lack memory_format.
        self.model: nn.Module = model.to(machine.device, memory_format=machine.memory_format)  # type: ignore[call-overload]
        self.parallel_model = processes.averaging_gradients(self.model)
        self.optimizer = build_optimizer(self.model, run.recipe)
        self.scaler = torch.GradScaler(machine.device.type, enabled=machine.precision == "fp16")
        self.stateful: dict[str, Any] = {
            "model": self.model,
            "optimizer": self.optimizer,
            "scaler": self.scaler,
        }

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self.stateful.items()}

    def train_epoch(self, epoch: int) -> dict[str, float]:
        recipe = self.run.recipe
        # Every draw follows from the epoch's number, so a checkpoint needs no generator state.
        seed = derived_seed(self.run.seed, epoch)
        batches = training_batches(self.data.train, recipe.batch_size, seed, self.machine)
        torch.manual_seed(derived_seed(seed, processes.rank()))
        self.parallel_model.train()
        losses = torch.zeros(len(batches), device=self.machine.device)
        start = time.perf_counter()
        bar = _progress(batches, f"epoch {epoch}/{recipe.epochs}")
        for step, (images, targets) in enumerate(bar, 1):
            rate = learning_rate(recipe, (epoch - 1) * len(batches) + step, len(batches))
            losses[step - 1] = self._step(images, targets, rate)
            if step % _STEPS_PER_SHOWN_LOSS == 0:
                bar.set_postfix(loss=losses[:step].nanmean().item(), refresh=False)
        loss = divergence.mean_loss(losses.tolist(), self.scaler.is_enabled())
        seconds = time.perf_counter() - start
        weights = self.model.state_dict().values()
        divergence.require_finite(divergence.all_finite(weights), "the weights")
        return {"loss": loss, "seconds": seconds}

    def _step(self, images: Tensor, targets: list[Any], rate: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.zero_grad()
        with self.machine.autocast():
            loss = self.task.loss(self.parallel_model, self._on_device(images), targets)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        processes.share_buffers(self.model)
        self.model.eval()
        pairs: list[tuple[Any, Any]] = []
        batches = evaluation_batches(self.data.test, self.run.recipe.batch_size, self.machine)
        with divergence.requiring_finite_outputs(self.model.get_submodule(self.task.output_layer)):
            for images, targets in _progress(batches, "testing"):
                with self.machine.autocast():
                    predictions = self.task.predict(self.model, self._on_device(images))
                pairs += zip(predictions, targets, strict=True)
        pairs = processes.gather(pairs)
        return processes.from_first(lambda: self.task.score(pairs))

    def _on_device(self, images: Tensor) -> Tensor:
        images = images.to(self.machine.device, non_blocking=True)
        return images.to(torch.float32, memory_format=self.machine.memory_format).div_(255)


def _progress(batches: Any, title: str) -> tqdm:
    # None hides the bar where the output is no terminal.
    return tqdm(batches, title, leave=False, disable=None if processes.rank() == 0 else True)
