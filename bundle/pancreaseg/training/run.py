"""A run in progress: what its stages work on."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pancreaseg import ranks
from pancreaseg.bundle_config import configured, load_config, resolve
from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.training_scans import find_learned_patients
from pancreaseg.networks.model import (
    PancreasNet,
    initial_model,
    load_model,
    read_tensors,
    with_structures,
    write_tensors,
)
from pancreaseg.plan import Plan
from pancreaseg.segment.pipeline import Pipeline, make_pipeline
from pancreaseg.training.budget import Budget, evenly_spaced
from pancreaseg.training.cache import CachedCase, cache_case
from pancreaseg.training.fit import NetworkFit
from pancreaseg.training.planning import Request, plan_run
from pancreaseg.training.record import Record, choose_tuning_patients
from pancreaseg.training.sharing import shared_out

CURVE_CASES = 12
LAYERS = {"encoder", "widths", "stem_stride", "decoder"}
FIXED_FROM_THE_START = {
    **dict.fromkeys(("structures", "spacing_mm", "window_hu", "coarse_factor", "views"), True),
    **{"coarse": LAYERS, "refiner": LAYERS, "recurrent": {"depth"}, "training": {"tuning_share"}},
}


@dataclass
class Run:
    folder: Path
    dataset: Dataset  # without the fold's patients
    plan: Plan
    record: Record
    device: torch.device
    budget: Budget
    cache: Path
    config: Mapping[str, Any]  # configs/train.yaml, with any overrides
    init: Path | None
    model: PancreasNet = field(init=False)
    real: Sequence[CachedCase] = ()  # what the next network learns from
    rendered: Sequence[CachedCase] = ()
    networks_planned: int = 1  # that share the time budget

    @classmethod
    def open(
        cls,
        dataset: Dataset,
        folder: Path,
        request: Request,
        device: torch.device,
        cache: Path | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> "Run":
        """Plan the run if it is new. Refuse one that was made for another request, or whose plan has changed."""
        budget = Budget(request.minutes)
        record = ranks.on_first(lambda: plan_run(dataset, folder, request))
        budget.started -= record.seconds
        plan = Plan.load(folder)
        if not record.stages and not any(folder.glob("checkpoints/*.pt")):
            record.fixed, record.tuning = {}, choose_tuning_patients(folder, plan)
            record.asked["seed"] = record.asked.get("seed", 0) if request.seed is None else request.seed
            record.fix(plan, FIXED_FROM_THE_START)
        record.check_plan(folder, plan)
        if request.seed is not None:
            record.check_asked(folder, {"seed": request.seed})
            record.asked["seed"] = request.seed
        if "finishing" not in record.stages:
            record.asked["minutes"] = request.minutes
        elif request.minutes is not None:
            record.check_asked(folder, {"minutes": request.minutes})
        dataset = dataset if request.fold is None else dataset.holding_out(set(record.held_out))
        config = config or load_config("train.yaml").get()
        return cls(
            folder, dataset, plan, record, device, budget, cache or folder / "cache", config, request.init_folder
        )

    @property
    def seed(self) -> int:
        return self.record.asked.get("seed", 0)

    @property
    def learnable(self) -> Dataset:
        """All that a network may learn from."""
        return self.dataset.without(set(self.record.tuning or ()))

    @property
    def tuning_cases(self) -> list[Case]:
        return [case for case in self.dataset.training if case.patient in (self.record.tuning or ())]

    def select_unseen_cases(self, cases: Sequence[Case]) -> list[Case]:
        """Return `cases` without the patients from whom the initial model has learned."""
        patients = (case.patient for case in cases)
        learned_patients = find_learned_patients(self.init, self.dataset, patients) if self.init else set()
        return [case for case in cases if case.patient not in learned_patients]

    def start_model(self) -> None:
        if self.init:
            self.model = with_structures(load_model(self.init), Plan.load(self.init), self.plan).to(self.device)
        else:
            self.model = initial_model(self.plan, self.seed).to(self.device)

    def saved_pipeline(self) -> Pipeline:
        return make_pipeline(load_model(self.folder).to(self.device), Plan.load(self.folder))

    def cached(self, cases: Sequence[Case]) -> list[CachedCase]:
        masks = {case.patient: case for case in self.dataset.masks}
        prepare = make_pipeline(self.model, self.plan).prepare
        return shared_out(
            lambda c: cache_case(c, masks.get(c.patient), self.plan, prepare, self.cache), cases, "caching"
        )

    def mark_done(self, name: str, facts: dict[str, Any]) -> None:
        self.record.seconds, self.record.stages[name] = round(self.budget.seconds_spent, 1), facts
        ranks.on_first(lambda: self.record.write(self.folder))
        ranks.say(f"{name}: " + ", ".join(f"{k} {v}" for k, v in facts.items() if not isinstance(v, dict | list)))

    def fit_of(self, name: str, network: str, data: Sequence[CachedCase], model: PancreasNet, plan: Plan) -> NetworkFit:
        unseen = evenly_spaced(self.dataset.validation or self.tuning_cases, at_most=CURVE_CASES)
        seed = zlib.crc32(f"{self.seed} {name}".encode())
        return NetworkFit(name, model, network, plan, self.folder, [*data, *self.rendered], unseen, seed)

    def _seconds_for_next_network(self) -> float | None:
        """An equal part of what is left. A network beyond those that were planned gets as long as the last one had."""
        left = self.networks_planned - len(self.record.trained)
        if self.budget.minutes and left < 1:
            return self.record.trained[-1]["seconds"]
        return ranks.on_first(lambda: self.budget.seconds_each(left))

    def train(self, fit: NetworkFit) -> None:
        """Run the config's trainer for one network, or take its weights if that has been done."""
        if fit.name in self.record.stages:
            fit.module.load_state_dict(read_tensors(fit.weights))
            return
        ranks.on_first(lambda: self.record.write(self.folder))
        fit.seconds = self._seconds_for_next_network()
        parser = configured(copy.deepcopy(dict(self.config)), fit=fit, chosen_device=self.device)
        trainer = resolve(parser, "corrector#trainer" if fit.network == "corrector" else "train#trainer")
        validator = resolve(parser, "validate#evaluator")
        trainer.logger.disabled = True
        trainer.run()
        if self.budget.effort == 1 and fit.network != "corrector":
            validator.run(trainer.state.epoch + 1)
        ranks.on_first(lambda: write_tensors(fit.weights, fit.module.state_dict()))
        self.record.fix(self.plan, {fit.section: True, "training": True})
        scores = {key: round(value, 4) for key, value in validator.state.metrics.items()}
        self.mark_done(fit.name, {"network": fit.network, **fit.progress.facts(), **scores})
        ranks.on_first(lambda: fit.checkpoint.unlink(missing_ok=True))
