"""`plan.json`: every number that a model depends on. docs/formats.md describes each field."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from pancreaseg.errors import InputError
from pancreaseg.files import read_json, write_json
from pancreaseg.structures import GLAND, GUT, NEIGHBOURS, STRUCTURES

Share = Annotated[float, Field(ge=0, le=1)]
Spacing = Annotated[float, Field(ge=0.3, le=20)]
PatchSide = Annotated[int, Field(gt=0, le=128)]
RETIRED = ("erase_share",)  # of `training`: stored plans and presets may hold these, and they do nothing
View = Literal["axial", "coronal", "sagittal"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class NetworkPlan(Section):
    encoder: Literal["plain", "dense", "resnet18", "volume"] = "plain"
    pretrained: bool = False
    widths: Annotated[tuple[Annotated[int, Field(gt=0, le=1024)], ...], Field(min_length=2, max_length=7)]
    stem_stride: Literal[1, 2] = 1
    decoder: Literal["light", "transposed"] = "light"
    patch: tuple[PositiveInt, PositiveInt]
    patch_slices: Annotated[int, Field(ge=4, le=256)] = 24  # of the volume encoder alone
    batch: PositiveInt
    steps: PositiveInt
    learning_rate: PositiveFloat = 4e-3
    empty_share: Share

    @property
    def stride(self) -> int:
        return self.stem_stride * 2 ** (len(self.widths) - 1)

    @property
    def is_volumetric(self) -> bool:
        """Whether the network has 3D context, and is trained on patches of `patch_slices` slices."""
        return self.encoder == "volume"

    @property
    def slices_per_sample(self) -> int:
        """The depth of a training patch."""
        return self.patch_slices if self.is_volumetric else 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.is_volumetric and self.stem_stride != 2:
            raise ValueError(f"encoder volume needs stem_stride 2, not {self.stem_stride}")
        if self.encoder == "resnet18" and (self.stem_stride != 2 or len(self.widths) > 5):
            raise ValueError("the resnet18 encoder needs stem_stride 2 and at most five widths")
        if self.pretrained and self.encoder != "resnet18":
            raise ValueError("only the resnet18 encoder can be pretrained")
        return self


class CorrectorPlan(Section):
    widths: Annotated[tuple[Annotated[int, Field(gt=0, le=256)], ...], Field(min_length=2, max_length=4)] = (16, 32, 64)
    spacing_mm: Spacing = 2.8
    patch: tuple[PatchSide, PatchSide, PatchSide] = (24, 32, 32)
    batch: PositiveInt = 8
    steps: PositiveInt = 7000
    learning_rate: PositiveFloat = 6e-3
    cases: PositiveInt = 250
    add_logit: float = 0.0
    remove_logit: float = 0.0
    doubt_mm: PositiveFloat = 70.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(side % 2 ** len(self.widths) for side in self.patch):
            raise ValueError(f"each side of the patch must be a multiple of {2 ** len(self.widths)}")
        return self


class LocatePlan(Section):
    scout_mm: PositiveFloat = 10.0
    scout_probability: Share = 0.2
    min_section_mm2: Annotated[float, Field(ge=0)] = 100.0
    min_field_mm: PositiveFloat = 220.0
    min_part_share: Share = 0.2
    extent_slack: PositiveFloat = 1.3


class RecurrentPlan(Section):
    sweeps: Annotated[int, Field(ge=0, le=50)] = 1
    order: Literal["sequential", "red_black"] = "red_black"
    bidirectional: bool = True
    depth: Literal[1, 2] = 1
    binary_guidance: bool = False
    update_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    smoothing_mm: Annotated[float, Field(ge=0, le=10)] = 0.0
    context_mm: PositiveFloat | None = None
    stop_dice: Share = 0.995
    crop_margin_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class ShapePlan(Section):
    enabled: bool = True
    strength: Share = 0.5
    replace_mask: bool = False
    starts: Annotated[int, Field(ge=1, le=32)] = 3
    anchor: Annotated[float, Field(ge=0)] = 0.02
    projection: Share = 0.5
    min_overlap: Share = 0.35
    graze_share: Share = 0.0
    room_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (25.0, 30.0, 50.0)


class TrainingPlan(Section):
    loss: Literal["dice_ce", "dice", "squared_dice"] = "dice_ce"
    schedule: Literal["cosine", "plateau"] = "cosine"
    optimizer: Literal["muon", "adamw"] = "muon"
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    guidance: Literal["exact", "corrupted", "out_of_fold"] = "corrupted"
    tuning_share: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    rounds: Annotated[int, Field(ge=0, le=10)] = 1
    model_labelled_share: Share = 0.4
    partly_labelled_share: Share = 0.5
    rendered_scans: Annotated[int, Field(ge=0, le=100_000)] = 400
    rendered_share: Share = 0.4
    near_gland_mm: PositiveFloat = 20.0
    fine_tuned: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_retired_fields(cls, content: Any) -> Any:
        return {k: v for k, v in content.items() if k not in RETIRED} if isinstance(content, Mapping) else content


class Plan(Section):
    format_version: Literal[3] = 3
    preset: str = "default"
    structures: tuple[str, ...] = (GLAND,)
    withheld_structures: tuple[Literal["lesion", "duct"], ...] = ()  # predicted, but not shown to be accurate
    spacing_mm: tuple[Spacing, Spacing, Spacing]
    window_hu: tuple[float, float]
    coarse_factor: Annotated[int, Field(ge=1, le=8)] = 2
    views: Annotated[tuple[View, ...], Field(min_length=1, max_length=3)] = ("axial",)
    organ_extent_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    organ_volume_ml: tuple[PositiveFloat, PositiveFloat]
    coarse: NetworkPlan
    refiner: NetworkPlan
    corrector: CorrectorPlan | None = None  # only a model that is trained for clicks has one
    locate: LocatePlan = LocatePlan()
    recurrent: RecurrentPlan
    shape: ShapePlan = ShapePlan()
    training: TrainingPlan = TrainingPlan()
    confidence: dict[str, float] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate_version(cls, content: Any) -> Any:
        """Versions 2 and 3 only add fields, whose defaults give the behaviour of the earlier versions."""
        is_earlier_version = isinstance(content, Mapping) and content.get("format_version") in (1, 2)
        return {**content, "format_version": 3} if is_earlier_version else content

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("window_hu", "organ_volume_ml"):
            low, high = getattr(self, name)
            if low >= high:
                raise ValueError(f"{name} must be [low, high]")
        if self.coarse.is_volumetric:
            raise ValueError("coarse.encoder is volume, which only refiner.encoder may be")
        if "axial" not in self.views:
            raise ValueError("views must include axial")
        if self.structures != tuple(name for name in STRUCTURES if name in (GLAND, *self.structures)):
            raise ValueError(f"structures must start with {GLAND}, and follow this order: {', '.join(STRUCTURES)}")
        return self

    @property
    def outlined(self) -> tuple[str, ...]:
        """The gland and the structures inside it: the first channels, and the ones that network 2 refines."""
        return tuple(name for name in self.structures if name not in NEIGHBOURS)

    @property
    def reported_structures(self) -> tuple[str, ...]:
        """The structures whose predictions leave the pipeline."""
        return tuple(name for name in self.structures if name not in self.withheld_structures)

    @property
    def refined_structures(self) -> tuple[str, ...]:
        """The refinement network's channels. With 3D context it has none for the adjacent organs."""
        return self.outlined if self.refiner.is_volumetric else self.structures

    @property
    def neighbours(self) -> tuple[str, ...]:
        return self.structures[len(self.outlined) :]

    @property
    def knows_gut(self) -> bool:
        return set(GUT) <= set(self.structures)

    @classmethod
    def parse(cls, content: Any, source: object) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"] == ("format_version",) and isinstance(first["input"], int):
                raise InputError(f"{source}: plan format {first['input']!r} is unknown; upgrade pancreaseg") from None
            field = ".".join(map(str, first["loc"])) or "plan"
            raise InputError(f"{source}: {field}: {first['msg']}") from None

    @classmethod
    def load(cls, model_dir: str | Path) -> Self:
        path = Path(model_dir) / "plan.json"
        if not path.is_file():
            raise InputError(f"{model_dir}: not a model folder, which holds plan.json and model.pt")
        return cls.parse(read_json(path), path)

    def save(self, model_dir: Path) -> None:
        write_json(model_dir / "plan.json", self.model_dump(mode="json", exclude_none=True))

    def changed(self, changes: Mapping[str, Any], source: object = "plan") -> Self:
        """A copy with these fields replaced. A section in `changes` replaces only the fields that it names."""
        return self.parse(merged(self.model_dump(), changes), source)


def merged(content: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(content)
    for key, value in changes.items():
        both_sections = key != "confidence" and isinstance(content.get(key), Mapping) and isinstance(value, Mapping)
        result[key] = {**content[key], **value} if both_sections else value
    return result
