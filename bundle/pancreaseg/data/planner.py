"""From a fingerprint and a memory budget to a plan, by pure rules."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pancreaseg.data.fingerprint import PLAUSIBLE_ML
from pancreaseg.errors import InputError, one_line
from pancreaseg.paths import CONFIGS
from pancreaseg.plan import NetworkPlan, Plan, RecurrentPlan, ShapePlan, merged
from pancreaseg.structures import STRUCTURES

VOXELS_ACROSS_ORGAN = 96  # in plane, along its longest side
SLICES_ACROSS_ORGAN = 36
WINDOW_MARGIN_HU = 50
BYTES_PER_ACTIVATION = 48  # float32, with the copies that normalisation and the backward pass keep
GRAZE_SHARE = 0.3
MAX_BATCH = 16
DEFAULT_MEMORY_GB = 4.0


class _NoRepeatsLoader(yaml.SafeLoader):
    """PyYAML lets the second of two equal keys replace the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


def list_shipped_presets() -> dict[str, Path]:
    """Return the file of each preset that can be given by name."""
    return {path.stem: path for path in sorted((CONFIGS / "presets").glob("*.yaml"))}


def read_preset(preset: str | Path) -> dict[str, Any]:
    """The changes that a preset makes to a plan. `preset` is a shipped name or a YAML file."""
    shipped = list_shipped_presets()
    path = shipped.get(str(preset), Path(preset))
    if not path.is_file():
        raise InputError(f"unknown preset {preset}; use {', '.join(shipped)}, or a YAML file")
    try:
        changes = yaml.load(path.read_bytes(), _NoRepeatsLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({one_line(error)})") from None
    if not isinstance(changes, dict):
        raise InputError(f"{path}: empty, or not a mapping of plan fields")
    if "extends" in changes and shipped.get(str(changes["extends"]), path) == path:
        raise InputError(f"{path}: extends must be one of {', '.join(shipped)}")
    base = changes.pop("extends", None)
    return merged(read_preset(base) if base else {}, {"preset": path.stem, **changes})


def _patch(field_mm: np.ndarray, spacing_mm: float) -> tuple[int, int]:
    y, x = (max(32, 16 * round(mm / spacing_mm / 16)) for mm in field_mm)
    return y, x


def _widths(patch: tuple[int, int], first: int, stem_stride: int) -> tuple[int, ...]:
    """Halve while the deepest map keeps at least 6 voxels on its shorter side."""
    levels = max(2, 1 + int(math.log2(min(patch) / stem_stride / 6)))
    return tuple(min(first * 2**level, 192) for level in range(levels))


def choose_window(fingerprint: dict[str, Any]) -> tuple[float, float]:
    """Return the HU window: the pancreas's range with a margin, limited to the range that the training images hold.

    A wider window would give the networks values at inference that they never saw in training.
    """
    organ_low, _, organ_high = fingerprint["organ_hu"] or (-100, 0, 250)
    image_low, image_high = fingerprint["image_hu_range"]
    low = max(min(organ_low, -100) - WINDOW_MARGIN_HU, image_low)
    high = min(min(organ_high, 450) + WINDOW_MARGIN_HU, image_high)
    return round(low, -1), round(high, -1)


def training_bytes(network: NetworkPlan) -> float:
    """An estimate of the memory that one patch takes in training."""
    voxels = network.slices_per_sample * math.prod(network.patch) / network.stem_stride**2
    reduction = 8 if network.is_volumetric else 4
    return BYTES_PER_ACTIVATION * sum(width * voxels / reduction**level for level, width in enumerate(network.widths))


def _within_budget(network: NetworkPlan, memory_gb: float) -> dict[str, int]:
    """A smaller batch, and as many more steps, where the budget asks for it."""
    fits = int(memory_gb * 2**30 / training_bytes(network))
    if fits < 1:
        raise InputError(f"{memory_gb} GB does not hold one training patch; raise the memory budget")
    batch = min(network.batch, fits)
    return {"batch": batch, "steps": network.steps * network.batch // batch}


def make_plan(
    fingerprint: dict[str, Any],
    preset: str | Path = "default",
    memory_gb: float | None = None,
    rendered: Sequence[str] = (),
) -> Plan:
    """The networks predict each structure that a label marks, and those that are `rendered`."""
    changes = read_preset(preset)
    native, extent = fingerprint["spacing_mm"], np.array(fingerprint["organ_extent_mm"]["median"])
    in_plane = round(max(*native[1:], extent[1:].max() / VOXELS_ACROSS_ORGAN, 0.3), 1)
    between = round(min(max(native[0], extent[0] / SLICES_ACROSS_ORGAN, in_plane), 20), 1)
    volume = fingerprint["organ_volume_ml"]
    # Network 1 learns where the gland lies among its neighbours; network 2 only its outline.
    coarse_patch = _patch(np.full(2, 1.6 * extent[1:].max()), 2 * in_plane)
    refiner_patch = _patch(extent[1:] + 0.4 * extent[1:].max(), in_plane)
    steps = int(np.clip(round(8 * fingerprint["slices"], -3), 4000, 60000))
    schedule: dict[str, Any] = {"batch": MAX_BATCH, "steps": steps}
    plan = Plan(
        structures=tuple(name for name in STRUCTURES if name in (*fingerprint["structures"], *rendered)),
        withheld_structures=tuple(name for name in ("lesion", "duct") if name in fingerprint["structures"]),
        spacing_mm=(between, in_plane, in_plane),
        window_hu=choose_window(fingerprint),
        organ_extent_mm=fingerprint["organ_extent_mm"]["p95"],
        organ_volume_ml=(round(volume[0] * 0.6, 1), round(volume[2] * 1.4, 1)) if volume else PLAUSIBLE_ML,
        coarse=NetworkPlan(widths=_widths(coarse_patch, 16, 1), patch=coarse_patch, empty_share=0.15, **schedule),
        refiner=NetworkPlan(
            widths=_widths(refiner_patch, 32, 2), stem_stride=2, patch=refiner_patch, empty_share=0.15, **schedule
        ),
        recurrent=RecurrentPlan(crop_margin_mm=(3 * between, round(14 * in_plane), round(14 * in_plane))),
        shape=ShapePlan(graze_share=GRAZE_SHARE),
    ).changed(changes, f"preset {preset}")
    budget = DEFAULT_MEMORY_GB if memory_gb is None else memory_gb
    return plan.changed({name: _within_budget(getattr(plan, name), budget) for name in ("coarse", "refiner")})
