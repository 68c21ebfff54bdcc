"""Planning a dataset into a run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pancreaseg import ranks
from pancreaseg.data.cases import Dataset
from pancreaseg.data.digest import dataset_digest
from pancreaseg.data.fingerprint import examine_all, fingerprint
from pancreaseg.data.folds import FOLDS, make_folds
from pancreaseg.data.planner import DEFAULT_MEMORY_GB, list_shipped_presets, make_plan, read_preset
from pancreaseg.data.training_scans import find_learned_patients
from pancreaseg.errors import InputError
from pancreaseg.files import read_json, write_json
from pancreaseg.networks.model import model_id
from pancreaseg.paths import model_folder
from pancreaseg.plan import Plan
from pancreaseg.structures import INSIDE_GLAND, NEIGHBOURS, STRUCTURES
from pancreaseg.training.record import Record

FINE_TUNING_RATE = 0.15  # of the rate that the model was first trained at
MIN_FINE_TUNING_STEPS = 50
MIN_VOLUME_BATCH_SIZE = 2  # batch norm needs more than one patient


@dataclass(frozen=True)
class Request:
    """What a run is asked to do. On a rerun, all but the fold and the init may be left out."""

    preset: str | Path | None = None
    fold: int | None = None
    init: str | Path | None = None
    memory_gb: float | None = None
    minutes: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("minutes", self.minutes), ("memory_gb", self.memory_gb)):
            if value is not None and not (isinstance(value, int | float) and 0 < value < float("inf")):
                raise InputError(f"{name} must be a number above 0, not {value}")
        if self.fold is not None and self.fold not in range(FOLDS):
            raise InputError(f"fold must be 0 to {FOLDS - 1}, not {self.fold}")
        if self.preset and self.init:
            raise InputError("a fine-tuned model keeps the networks of its init; leave out the preset")

    @property
    def init_folder(self) -> Path | None:
        return model_folder(self.init) if self.init else None

    def for_planning(self, dataset: Dataset) -> dict[str, Any]:
        asked: dict[str, Any] = {"dataset": dataset_digest(dataset), "fold": self.fold, "init": None}
        if self.init_folder:
            Plan.load(self.init_folder)
            asked |= {"init": str(self.init_folder.resolve()), "init_id": model_id(self.init_folder)}
        if self.preset:
            fields = read_preset(self.preset)
            asked["preset"] = fields.pop("preset")
            if str(self.preset) not in list_shipped_presets():  # an upgrade may change those under a stored run
                asked["preset_fields"] = fields
        return asked | ({} if self.memory_gb is None else {"memory_gb": self.memory_gb})


def _fine_tuning_plan(init: Path, planned: Plan, slices: int) -> Plan:
    """The model's own grid and networks, at a gentle rate, for few enough steps that a few scans don't erase it."""
    plan = Plan.load(init)
    # A plan of format 1 does not say that it was fine-tuned, but its run does.
    is_gentle = plan.training.fine_tuned or ((init / "run.json").exists() and read_json(init / "run.json").get("init"))
    changes = {}
    for name in ("coarse", "refiner"):
        trained, derived = getattr(plan, name), getattr(planned, name)
        batch_size = min(
            max(derived.batch // trained.slices_per_sample, MIN_VOLUME_BATCH_SIZE), derived.batch, trained.batch
        )
        slices_per_step = batch_size * trained.slices_per_sample
        step_count = min(derived.steps // 2, slices) * min(derived.batch / slices_per_step, 1)
        changes[name] = {
            "steps": max(round(step_count), MIN_FINE_TUNING_STEPS),
            "batch": batch_size,
            "learning_rate": trained.learning_rate * (1 if is_gentle else FINE_TUNING_RATE),
            "pretrained": False,
        }
    structures = [name for name in STRUCTURES if name in (*plan.structures, *planned.structures)]
    training = {"rounds": min(plan.training.rounds, 1), "fine_tuned": True}
    withheld = [name for name in INSIDE_GLAND if name in structures and name not in plan.reported_structures]
    return plan.changed({**changes, "structures": structures, "withheld_structures": withheld, "training": training})


def _plan_anew(dataset: Dataset, folder: Path, request: Request) -> Record:
    asked, fold = request.for_planning(dataset), request.fold
    cases = examine_all(dataset)
    facts = fingerprint(cases)
    for line in facts["implausible"]:
        ranks.say(f"implausible size: {line}; check its spacing and label")
    folds = make_folds(facts["cases"])
    held_out = [] if fold is None else folds[fold]
    if request.init_folder and held_out:
        learned_patients = find_learned_patients(request.init_folder, dataset, held_out)
        if learned_patients == set(held_out):
            raise InputError(f"{request.init} learned from every patient of fold {fold}; add patients, or omit --init")
        if learned_patients:
            ranks.say(f"not held out, because {request.init} learned from them: {', '.join(sorted(learned_patients))}")
        held_out = [patient for patient in held_out if patient not in learned_patients]
    if fold is not None:
        if not held_out or facts["patients"] < 2:
            raise InputError(f"{facts['patients']} patients are too few to hold out fold {fold} of {FOLDS}")
        facts = fingerprint([case for case in cases if case.patient not in held_out])
    rendered = NEIGHBOURS if dataset.anatomy else ()
    plan = make_plan(facts, request.preset or "default", request.memory_gb, rendered)
    plan = _fine_tuning_plan(request.init_folder, plan, facts["slices"]) if request.init_folder else plan
    defaults = {"preset": plan.preset, "preset_fields": {}, "memory_gb": DEFAULT_MEMORY_GB}
    write_json(folder / "fingerprint.json", facts)
    write_json(folder / "folds.json", {"format_version": 1, "folds": folds})
    plan.save(folder)
    record = Record(defaults | asked, held_out)
    record.write(folder)
    return record


def plan_run(dataset: Dataset, folder: Path, request: Request) -> Record:
    """Check and plan a dataset into a new run folder, or confirm that an existing one is for the same job."""
    if (folder / "run.json").exists():
        record = Record.read(folder, dataset)
        record.check_asked(folder, request.for_planning(dataset))
        return record
    if (folder / "model.pt").exists():
        raise InputError(f"{folder}: training would overwrite the model there; choose a new output folder")
    if (folder / "plan.json").exists():
        raise InputError(f"{folder}: planning would overwrite the plan.json there; choose a new output folder")
    return _plan_anew(dataset, folder, request)
