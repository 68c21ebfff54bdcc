"""`run.json`: what a run was asked to do, and which of its stages are done."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pancreaseg.data.cases import Dataset
from pancreaseg.data.digest import dataset_digest, digest_v1
from pancreaseg.data.folds import tuning_patients
from pancreaseg.errors import InputError
from pancreaseg.files import read_json, write_json
from pancreaseg.plan import RETIRED, Plan

RUN_VERSION = 2
# What a request that differs from the run's is called.
DIFFERENCES = {
    "dataset": "another dataset, or images or labels that have changed",
    "preset_fields": "a preset that said otherwise",
    "init_id": "other weights than those of --init (for an earlier release's starter, give its models directory)",
}


@dataclass
class Record:
    asked: dict[str, Any]
    held_out: list[str]  # the fold's patients
    tuning: list[str] | None = None  # chosen when training starts; no stage learns from them
    fixed: dict[str, Any] = field(default_factory=dict)  # the parts of the plan that the weights depend on by now
    seconds: float = 0.0
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path, dataset: Dataset) -> "Record":
        content = read_json(folder / "run.json")
        version = content.pop("format_version", None)
        if version not in (1, RUN_VERSION):
            raise InputError(f"{folder / 'run.json'}: unknown run format; upgrade pancreaseg")
        if version == 1:
            return _from_version_1(content, folder, dataset)
        own = {key: content.pop(key) for key in ("held_out", "tuning", "fixed", "seconds", "stages")}
        return cls(content, **own)

    def write(self, folder: Path) -> None:
        content = asdict(self)
        content = {"format_version": RUN_VERSION, **content.pop("asked"), **content}
        write_json(folder / "run.json", content)

    @property
    def trained(self) -> list[dict[str, Any]]:
        """The facts of each network that has been trained."""
        return [facts for facts in self.stages.values() if "network" in facts]

    def check_asked(self, folder: Path, asked: Mapping[str, Any]) -> None:
        """Refuse to pass this run off as another. What it has no record of, it is taken to agree with."""
        for key, value in asked.items():
            if key == "init" and value and "init_id" in self.asked:  # the same weights may be in another directory
                continue
            if (before := self.asked.get(key, value)) != value:
                difference = DIFFERENCES.get(key, f"{key} {before}" if before is not None else f"no {key}")
                raise InputError(f"{folder}: this run was made with {difference}; choose a new output folder")

    def fix(self, plan: Plan, parts: Mapping[str, Any]) -> None:
        """From now on these parts of the plan must stay. `parts` is as pydantic's `include`."""
        self.fixed |= dict(_flattened(plan.model_dump(mode="json", include=dict(parts))))

    def check_plan(self, folder: Path, plan: Plan) -> None:
        now = dict(_flattened(plan.model_dump(mode="json")))
        for key, value in self.fixed.items():
            if now.get(key) != value and key.removeprefix("training.") not in RETIRED:
                raise InputError(f"{folder / 'plan.json'}: {key} changed after training began; undo it or start anew")


def _flattened(content: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        yield from ((f"{key}.{k}", v) for k, v in value.items()) if isinstance(value, Mapping) else [(key, value)]


def choose_tuning_patients(folder: Path, plan: Plan) -> list[str]:
    return tuning_patients(read_json(folder / "fingerprint.json")["cases"], plan.training.tuning_share)


def _from_version_1(content: dict[str, Any], folder: Path, dataset: Dataset) -> Record:
    """Version 1 told its stages apart by name, and trained on the tuning patients from round 1 on."""
    asked = {key: content[key] for key in ("dataset", "preset", "fold", "init")}
    if asked["dataset"] == digest_v1(dataset):
        asked["dataset"] = dataset_digest(dataset)
    stages = {
        name: {"network": name.rpartition("-")[2], **facts} if "steps" in facts else facts
        for name, facts in content["stages"].items()
    }
    record = Record(asked, content["held_out"], seconds=content["seconds"], stages=stages)
    if begun := [*stages, *(path.stem for path in folder.glob("checkpoints/*.pt"))]:
        record.fixed = dict(_flattened(read_json(folder / "trained_with.json")))
        seen = any(name.startswith("round1-") for name in begun)
        record.tuning = [] if seen else choose_tuning_patients(folder, Plan.load(folder))
    return record
