"""Output folders to review, made quickly: each mask is the phantom's own label."""

import csv
from functools import cache
from types import SimpleNamespace

import nibabel as nib
import numpy as np
from helpers import voxels

from pancreaseg.data.phantom import make_phantom
from pancreaseg.io.read import read_volume
from pancreaseg.results.folder import Outcome, OutputFolder
from pancreaseg.results.measured import MeasuredMask
from pancreaseg.segment.marks import distance_mm
from pancreaseg.segment.pipeline import Pipeline


@cache
def small_phantom(seed=100):
    image, label = make_phantom(seed, (4.0, 4.0, 8.0))
    return voxels(image), (voxels(label) > 0).astype(np.uint8), image.affine


def add_case(root, name, hu, mask, affine, **report):
    """Writes `root/scans/NAME.nii`, and its result in `root/out`."""
    (root / "scans").mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(hu, affine), root / f"scans/{name}.nii")
    measured = MeasuredMask.of(name, read_volume(root / f"scans/{name}.nii"), mask, "model", {}, None)
    measured.report |= report
    measured.save(root / "out")
    OutputFolder(root / "out").summarise([])


def summary(root):
    with (root / "out/summary.csv").open(newline="", encoding="utf-8-sig") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


class BallClickModel:
    """Stands in for the click network: a click sets every voxel within 13 mm. `clicks` records them in RAS."""

    def __init__(self):
        self.clicks = []

    def apply(self, scan, mask, voxel, adds, marks):
        self.clicks.append(SimpleNamespace(point=nib.affines.apply_affine(scan.affine, voxel), adds=adds))
        if mask[voxel] != adds:
            mask[distance_mm(tuple(slice(0, size) for size in mask.shape), voxel, scan.spacing_mm) <= 13] = adds

    def follow(self, scan, mask, z, plane, marks):
        pass


def install_click_model(monkeypatch):
    click_model = BallClickModel()
    monkeypatch.setattr(Pipeline, "click_model", click_model)
    return click_model


def break_cases(root):
    """Add five cases that cannot be reviewed, each named after its fault."""
    hu, mask, affine = small_phantom()
    for name in ("broken_report", "missing_mask", "replaced_scan", "truncated_mask"):
        add_case(root, name, hu, mask, affine)
    OutputFolder(root / "out").summarise([Outcome("failed_scan", "failed", "the scan is not in Hounsfield units")])
    (root / "out/broken_report.json").write_text("{")
    (root / "out/missing_mask.nii.gz").unlink()
    nib.save(nib.Nifti1Image(hu + 1, affine), root / "scans/replaced_scan.nii")
    (root / "out/truncated_mask.nii.gz").write_bytes((root / "out/truncated_mask.nii.gz").read_bytes()[:200])
