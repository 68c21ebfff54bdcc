"""The two public collections, as datasets that `train` reads."""

import re
import tempfile
from pathlib import Path

import numpy as np
from monai.apps import DecathlonDataset, download_url, extractall
from tqdm import tqdm

from pancreaseg.errors import InputError, one_line, require
from pancreaseg.files import write_json
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import find_jobs
from pancreaseg.io.names import case_name, volumes_in
from pancreaseg.io.nifti import write_nifti
from pancreaseg.io.read import read_labels

TASK = "Task07_Pancreas"
MIN_FIT_LEAD = 1.2  # how many times sharper the best way round must fit than the next


def fetch_task07(folder: Path, url: str | None = None) -> Path:
    """Download, check and unpack the archive (12 GB). The dataset's folder appears only once it is whole."""
    if not (folder / TASK).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        source, archive = url or DecathlonDataset.resource[TASK], folder / f"{TASK}.tar"
        try:
            download_url(source, archive, DecathlonDataset.md5[TASK], "md5")
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder) as scratch:
                extractall(archive, scratch, has_base=False)
                (Path(scratch) / TASK).rename(folder / TASK)
        except (RuntimeError, ValueError, OSError) as error:
            raise InputError(f"{source}: the download failed ({one_line(error)}); try again, or give --url") from None
    return folder / TASK


def _edge_contrast(hu: np.ndarray, gland: np.ndarray) -> float:
    """The mean drop in HU across the mask's outline, over the spread inside. It is large only where the mask fits."""
    hu, outward = hu.clip(-150, 250).astype(np.float32), []
    for axis in (0, 1):
        for step in (-2, 2):
            edge = gland & ~np.roll(gland, step, axis)
            outward.append(hu[edge] - np.roll(hu, step, axis)[edge])
    return float(np.concatenate(outward).mean() / (hu[gland].std() + 1) * np.mean(hu[gland] > -30) ** 4)


def _label_on(scan: Scan, label: np.ndarray, case: str) -> np.ndarray:
    """The label's array in the series' own order.

    The collection's label headers do not place them on the DICOM, and converters differ on the order of slices and
    rows. So each way round is tried, and one must clearly fit the image best.
    """
    if label.shape != scan.voxels.shape:
        raise InputError(
            f"case {case}: the label is {label.shape} and the series {scan.voxels.shape}; download it again"
        )
    ways = [np.flip(label, axes) for axes in ((), (2,), (1,), (1, 2), (0,), (0, 2), (0, 1), (0, 1, 2))]
    fits = []
    for way in ways:
        slices = np.flatnonzero(way.any((0, 1)))[::3]
        fits.append(_edge_contrast(scan.voxels[:, :, slices], way[:, :, slices]) if slices.size else 0.0)
    best, second = np.argsort(fits)[:-3:-1]
    if fits[best] <= max(MIN_FIT_LEAD * fits[second], 0):
        raise InputError(f"case {case}: the label fits its series no way round; check that they are one patient's")
    return ways[best]


def _number(text: str) -> int | None:
    found = re.search(r"(?:pancreas_|label)(\d{4})", text, re.IGNORECASE)
    return int(found[1]) if found else None


def pair_nih(dicom: Path, labels: Path, folder: Path) -> Path:
    """Pair PANCREAS_NNNN with labelNNNN by number, never by order: two series have been withdrawn."""
    reader = require("pancreaseg.io.dicom.series", "formats")
    by_number = {_number(case_name(path)): path for path in volumes_in(labels)}
    jobs, training = find_jobs(dicom, folder), {}
    for job in tqdm(jobs, "pairing", unit="case", leave=False, disable=None):
        scan = reader.read_dicom(job.path, job.series, job.files)
        number = _number(f"{scan.dicom[0].header.get('PatientID')} {job.path.name} {job.name}")
        if number is None or number not in by_number or number in training:
            raise InputError(
                f"{job.path}: no single label of its number in {labels}; expected PANCREAS_NNNN and labelNNNN"
            )
        name, whole = f"nih_{number:04}", tuple(slice(0, n) for n in scan.voxels.shape)
        label = _label_on(scan, read_labels(by_number[number]).voxels > 0, name)
        training[number] = {"image": f"images/{name}.nii.gz", "label": f"labels/{name}.nii.gz"}
        for role, voxels in (("image", scan.voxels), ("label", label.astype(np.uint8))):
            if not (folder / training[number][role]).exists():
                write_nifti(folder / training[number][role], scan, voxels, whole, b"NIH Pancreas-CT")
    if not (folder / "dataset.json").exists():
        # The collection has no pancreatic lesions. Naming the value makes its scans healthy examples.
        value_names = {"0": "background", "1": "pancreas", "2": "pancreatic lesion"}
        write_json(folder / "dataset.json", {"labels": value_names, "training": list(training.values())})
    return folder
