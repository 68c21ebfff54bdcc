"""The Python API."""

from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from pancreaseg.data.legend import Picks
from pancreaseg.data.masks import MaskSet, as_picks
from pancreaseg.data.orientation import orient_scan
from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.checks import check_hounsfield
from pancreaseg.io.labels.label_tables import parse_extension_names
from pancreaseg.io.labels.segments import LabelFile
from pancreaseg.io.names import case_name
from pancreaseg.io.nifti import from_nibabel
from pancreaseg.io.read import read_volume, round_labels
from pancreaseg.results.given import measure_reading
from pancreaseg.results.measured import MeasuredMask
from pancreaseg.results.record import GIVEN
from pancreaseg.results.result import Result
from pancreaseg.segment.pipeline import load_pipeline
from pancreaseg.segment.transforms import ReadScand


class Segmenter:
    """Loads a model once, and segments scans through the pipeline of `configs/inference.yaml`.

    Args:
        model: a model folder. The starter weights by default.
        device: such as "cpu" or "cuda:1". The best one there is by default.
        until: the last stage to run: "coarse", "recurrent" or "shape".
    """

    def __init__(
        self, model: str | Path | None = None, device: str | torch.device | None = None, until: str = "shape"
    ) -> None:
        self.pipeline = load_pipeline(model, device, until)

    def segment(self, scan: str | Path | nib.Nifti1Image | Scan, series: str | int | None = None) -> Result:
        """Segment a file, a DICOM folder or zip, or a nibabel image. Raises InputError if it is not a usable CT."""
        result = self.pipeline(scan, series=series)["segmented"]
        result.click_model = self.pipeline.click_model
        return result

    def open_mask(
        self, scan: str | Path | nib.Nifti1Image | Scan, mask: np.ndarray, series: str | int | None = None
    ) -> Result:
        """Any mask on the scan's grid, ready to `correct`. Every voxel that is not 0 is gland. No network runs."""
        ct = ReadScand().apply({"image": scan, "series": series})["scan"]
        if np.shape(mask) != ct.voxels.shape:
            raise InputError(f"{ct.source}: the mask is {np.shape(mask)} and the scan {ct.voxels.shape}")
        name = case_name(ct.path.absolute()) if ct.path else "scan"
        result = Result.of_mask(name, ct, np.asfortranarray(np.not_equal(mask, 0)).view(np.uint8), GIVEN)
        result.click_model = self.pipeline.click_model
        return result


def _in_memory(mask: nib.Nifti1Image | np.ndarray, scan: Scan) -> LabelFile:
    if isinstance(mask, np.ndarray) and mask.shape != scan.voxels.shape:
        raise InputError(f"{scan.source}: the mask is {mask.shape} and the scan {scan.voxels.shape}")
    given = Scan(mask, scan.affine, "the mask") if isinstance(mask, np.ndarray) else from_nibabel(mask)
    labels = round_labels(given)
    extensions = [extension.content for extension in given.header.extensions] if given.header else []
    table = parse_extension_names(extensions, given.source)
    return LabelFile.from_label_map(Scan(labels.voxels.astype(np.int32), labels.affine, labels.source), table)


def measure_mask(
    scan: str | Path | nib.Nifti1Image,
    mask: str | Path | nib.Nifti1Image | np.ndarray,
    label: int | str | Picks | None = None,
    series: str | int | None = None,
) -> MeasuredMask:
    """Measure any tool's or person's mask, as `pancreaseg measure` does. No model is loaded.

    Args:
        scan: a file, a DICOM folder or zip, or a nibabel image.
        mask: a label in any format, a nibabel image, or an array of the scan's shape.
        label: the pancreas's value or name among several structures; or that and its lesions', as in [7, 8].
        series: the number or UID of the DICOM series to take.
    """
    wanted = None if series is None else str(series)
    ct = read_volume(scan, wanted) if isinstance(scan, str | Path) else from_nibabel(scan)
    check_hounsfield(ct)
    ct = orient_scan(ct)
    name = case_name(ct.path.absolute()) if ct.path else "scan"
    if isinstance(mask, str | Path):
        masks = MaskSet.at(Path(mask), "label=", as_picks(label)).paired_with([name], "scan")
        return measure_reading(name, ct, masks.read(name), masks.listed)
    masks = MaskSet(Path(), {}, "label=", as_picks(label))
    return measure_reading(name, ct, masks.reading_of(_in_memory(mask, ct)), masks.listed)
