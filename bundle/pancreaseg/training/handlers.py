"""The trainer's handlers and sampler. They share nothing but the fit's `progress`."""

import math
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from itertools import pairwise

import torch
from ignite.engine import Engine, Events
from tqdm import tqdm

from pancreaseg import ranks
from pancreaseg.errors import InputError
from pancreaseg.networks.model import read_tensors, write_tensors
from pancreaseg.training.fit import NetworkFit, Progress

CHECKPOINT_VERSION = 1
WARM_UP = 0.04
PLATEAU_EPSILON, PLATEAU_PATIENCE, PLATEAU_FACTOR = 1e-4, 2, 0.3


def _loss(engine: Engine) -> float:
    assert isinstance(engine.state.output, dict)
    return engine.state.output["loss"].item()


@dataclass
class RemainingSteps:
    """The loader's sampler, so that a resumed fit goes on with the batches that it has not seen."""

    fit: NetworkFit

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.fit.progress.step, len(self)))

    def __len__(self) -> int:
        return self.fit.epochs * self.fit.epoch_length


@dataclass
class Pace:
    """Counts steps, seconds and losses, and ends the fit after its steps or its seconds, whichever is first."""

    fit: NetworkFit
    losses: list[float] = field(default_factory=list)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.GET_BATCH_STARTED, self._start_step)
        engine.add_event_handler(Events.ITERATION_STARTED, self._got_batch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._end_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _start_step(self) -> None:
        self._started = time.perf_counter()

    def _got_batch(self) -> None:
        self.fit.progress.waiting += time.perf_counter() - self._started

    def _end_step(self, engine: Engine) -> None:
        fit, progress = self.fit, self.fit.progress
        self.losses.append(_loss(engine))
        if not math.isfinite(self.losses[-1]):
            raise InputError(f"{fit.name}: the loss is not finite; lower learning_rate in plan.json")
        progress.step += 1
        progress.seconds += time.perf_counter() - self._started
        shares = progress.step / fit.settings.steps, progress.seconds / (fit.seconds or math.inf), progress.share
        progress.share = ranks.on_first(lambda: min(max(shares), 1))
        if progress.share >= 1:
            engine.terminate()

    def _end_epoch(self) -> None:
        losses, self.losses = ranks.gather(self.losses), []
        self.fit.progress.epoch_losses.append(sum(losses) / len(losses))


def cosine_factor(share: float) -> float:
    return min(0.02 + share / WARM_UP, 1) * (1 + math.cos(math.pi * min(share, 1))) / 2


def plateau_factor(epoch_losses: list[float]) -> float:
    """PBR-UNet's Algorithm 2: cut the rate each time the loss has stood still for two epochs."""
    factor, still = 1.0, 0
    for before, after in pairwise(epoch_losses):
        still = still + 1 if abs(before - after) <= PLATEAU_EPSILON else 0
        if still == PLATEAU_PATIENCE:
            factor, still = factor * PLATEAU_FACTOR, 0
    return factor


@dataclass
class LearningRate:
    """The plan's schedule. The cosine anneals towards the fit's end, be that by steps or by time."""

    fit: NetworkFit
    optimizer: torch.optim.Optimizer

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self._set)

    def _set(self) -> None:
        progress, cosine = self.fit.progress, self.fit.plan.training.schedule == "cosine"
        factor = cosine_factor(progress.share) if cosine else plateau_factor(progress.epoch_losses)
        for group in self.optimizer.param_groups:
            group["lr"] = self.fit.settings.learning_rate * factor


@dataclass
class Checkpoint:
    """Saves after each epoch, and resumes from that. List it after `Pace`."""

    fit: NetworkFit
    optimizer: torch.optim.Optimizer

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)

    def resume(self, engine: Engine) -> None:
        fit = self.fit
        if fit.checkpoint.exists():
            saved = read_tensors(fit.checkpoint)
            if saved.get("format_version") != CHECKPOINT_VERSION:
                raise InputError(f"{fit.checkpoint}: unknown checkpoint format; upgrade pancreaseg")
            fit.module.load_state_dict(saved["network"])
            self.optimizer.load_state_dict(saved["optimizer"])
            fit.progress = Progress(*saved["schedule"])
            engine.state.iteration, engine.state.epoch = fit.progress.step, fit.progress.step // fit.epoch_length

    def save(self) -> None:
        content = {
            "format_version": CHECKPOINT_VERSION,
            "network": self.fit.module.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "schedule": list(astuple(self.fit.progress)),
        }
        ranks.on_first(lambda: write_tensors(self.fit.checkpoint, content))


@dataclass
class ProgressBar:
    fit: NetworkFit

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._update)
        engine.add_event_handler(Events.COMPLETED, lambda: self._bar.close())

    def _open(self) -> None:
        layout, hidden = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]", ranks.rank() > 0 or None
        self._bar = tqdm(
            desc=self.fit.name, total=1, initial=self.fit.progress.share, bar_format=layout, disable=hidden
        )

    def _update(self, engine: Engine) -> None:
        self._bar.set_postfix_str(f"loss {_loss(engine):.3f}", refresh=False)
        self._bar.update(self.fit.progress.share - self._bar.n)
