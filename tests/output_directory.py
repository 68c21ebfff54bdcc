"""Helpers for tests that work in `scans/`, `masks/` and `out/` under the current directory, with no model."""

import csv
import json
import os
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from helpers import cli, voxels

from pancreaseg.data.phantom import make_phantom
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.review import Review

OUTPUT = Path("out")
SUMMARY = OUTPUT / "summary.csv"
VOXEL_ML = 0.2


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PANCREASEG_STATE_DIR", str(tmp_path / "state"))
    return tmp_path


@cache
def get_phantom(seed=100):
    """Return a CT image, and a label in which 1 is the pancreas and 2 a lesion."""
    image, label = make_phantom(seed, (5.0, 5.0, 8.0), lesion=True)
    return image, voxels(label).astype(np.uint8)


def save_image(path, array, affine):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)


def write_cases(*names):
    for index, name in enumerate(names):
        image, label = get_phantom(100 + index)
        save_image(f"scans/{name}.nii", voxels(image), image.affine)
        save_image(f"masks/{name}.nii", label, image.affine)


def run_measure(*options):
    cli("measure", "scans", "masks", "--output", OUTPUT, "--label", "1,2", *options)


def rebuild_summary():
    OutputFolder(OUTPUT).summarise([])


def read_rows(path=SUMMARY):
    with Path(path).open(newline="", encoding="utf-8-sig") as stream:
        return {row["case"]: row for row in csv.DictReader(stream)}


def read_report(name):
    return json.loads((OUTPUT / f"{name}.json").read_text())


def read_files():
    return {path.name: path.read_bytes() for path in OUTPUT.iterdir() if path.is_file()}


def open_review(name):
    return Review.of(OutputFolder(OUTPUT).case(name))


def remove_voxels(mask, count):
    """Return a copy without the first `count` voxels that have the value 1."""
    changed = mask.copy()
    changed[tuple(np.argwhere(mask == 1)[:count].T)] = 0
    return changed


def save_correction(name, voxel_count):
    review = open_review(name)
    scan = review.read_scan()
    review.save(scan, remove_voxels(review.case.read_mask(scan), voxel_count))


def lock_file(monkeypatch, locked_path):
    """Refuse to rename, replace or delete a file, as Windows does while a program has it open."""

    def guard(operation):
        def run(*paths, **options):
            if any(Path(path).absolute() == locked_path.absolute() for path in paths):
                raise PermissionError(13, "The file is being used by another process", str(locked_path))
            return operation(*paths, **options)

        return run

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guard(getattr(os, name)))
