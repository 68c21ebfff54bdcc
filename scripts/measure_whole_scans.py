"""What the real scans without gland labels say of a model: python scripts/measure_whole_scans.py DATA MODEL

DATA holds more/ and pancreas/, as the model card describes them.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.overlap import dice
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.labels.segments import mask_of
from pancreaseg.io.names import case_name
from pancreaseg.io.read import read_labels, read_volume
from pancreaseg.results.result import Result
from pancreaseg.segment.pipeline import Pipeline, load_pipeline

CONTOURS = {"stomach and duodenum": "Stomach_duo_planCT", "small bowel": "Bowel_sm_planCT"}
MIRRORS = {"left-right": 2, "front-back": 1, "head-foot": 0}
PEER_PANCREAS = 7


def masks_by_step(result: Result) -> dict[str, np.ndarray]:
    masks = {}
    for step, (part, box) in result.masks_by_step().items():
        masks[step] = np.zeros(result.mask.shape, bool)
        masks[step][box] = part
    return masks


def is_flagged_when_mirrored(pipeline: Pipeline, scan: Scan, axis: int) -> bool:
    view, affine = canonical(scan.voxels, scan.affine)
    mirrored = replace(scan, voxels=np.flip(view, axis), affine=affine)
    return "suspect_orientation" in pipeline(mirrored)["result"]["flags"]


def unlabelled_scans(pipeline: Pipeline, more: Path) -> None:
    print("| Scan | mL after each stage | Lesion mL | Phase | Confidence | Flags | Mirror images not flagged |")
    for path in [*sorted(more.glob("unlabelled/*.nii.gz")), *sorted(more.glob("anatomy/images/*.nii.gz"))]:
        result = pipeline(scan := read_volume(path))["segmented"]
        report, lesion = result.report, result.structures.get("lesion")
        volumes = ", ".join(f"{mask.sum() * scan.voxel_ml:.0f}" for mask in masks_by_step(result).values())
        mirrors = MIRRORS if result.mask.any() else {}
        missed = [name for name, axis in mirrors.items() if not is_flagged_when_mirrored(pipeline, scan, axis)]
        lesion_ml = "" if lesion is None else f"{lesion.sum() * scan.voxel_ml:.1f}"
        cells = [
            volumes,
            lesion_ml,
            report["phase"],
            report["confidence"],
            " ".join(report["flags"]),
            ", ".join(missed),
        ]
        print(f"| {case_name(path)} | {' | '.join(map(str, cells))} |", flush=True)


def clinicians_contours(pipeline: Pipeline, more: Path) -> None:
    result = pipeline(more / "unlabelled/cbct_001.nii.gz")["segmented"]
    segments = read_label_file(more / "dicom/rtstruct.zip").segments
    for organ, name in CONTOURS.items():
        inside = mask_of([segment for segment in segments if segment.name == name], Grid.of(result.scan))
        shares = [f"{step} {inside[mask].mean():.1%}" for step, mask in masks_by_step(result).items()]
        print(f"cbct_001, the share of the mask in the {organ}: {', '.join(shares)}")


def peer(pipeline: Pipeline, more: Path) -> None:
    theirs = read_labels(more / "peer/labels/example.nii.gz").voxels == PEER_PANCREAS
    masks = masks_by_step(pipeline(more / "peer/images/example.nii.gz")["segmented"])
    print("Dice with TotalSegmentator's mask:", {step: round(dice(mask, theirs), 3) for step, mask in masks.items()})


def harder_copies(pipeline: Pipeline, whole: Path) -> None:
    """A validation scan as if it had no contrast, and as if its patient were smaller."""
    scan, truth = read_volume(whole / "images/nih_0001.nii.gz"), read_labels(whole / "labels/nih_0001.nii.gz")
    hu = scan.values(scan.voxels)
    copies = {
        "without contrast": Scan(hu - 0.9 * (hu - 35).clip(0, 200), scan.affine, scan.source),
        "scaled by 0.8": replace(scan, affine=scan.affine @ np.diag([0.8, 0.8, 0.8, 1])),
    }
    for name, copy in copies.items():
        result = pipeline(copy)["segmented"]
        score = dice(result.mask > 0, truth.voxels > 0)
        print(f"nih_0001 {name}: Dice {score:.3f}, confidence {result.report['confidence']}, {result.report['flags']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    pipeline = load_pipeline(options.model, None)
    for measure in (clinicians_contours, peer, unlabelled_scans):
        measure(pipeline, options.data / "more")
    harder_copies(pipeline, options.data / "pancreas/whole")


if __name__ == "__main__":
    main()
