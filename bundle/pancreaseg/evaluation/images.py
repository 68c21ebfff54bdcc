"""Putting the CT behind the error slices of the worst cases. No other case's voxels are read."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pancreaseg.errors import InputError, one_line
from pancreaseg.evaluation.cases import Scored
from pancreaseg.evaluation.error_slices import ErrorSlice
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job, find_jobs
from pancreaseg.io.labels.placement import Grid, laid_on, off_grid
from pancreaseg.io.read import read_volume

AIR_HU = -1000.0
logger = logging.getLogger(__name__)


def scans_by_name(images: Path, output: Path, names: Sequence[str]) -> dict[str, Job]:
    jobs = find_jobs(images, output)
    if len(jobs) == len(names) == 1:
        return {names[0]: jobs[0]}
    found = {job.name.removesuffix("_0000"): job for job in jobs} | {job.name: job for job in jobs}
    if not found.keys() & set(names):
        raise InputError(f"{images}: no scan is named like a label (such as {names[0]}); check --images")
    return found


def _sample_hu(error_slice: ErrorSlice, scan: Scan) -> np.ndarray:
    plane = Grid((1, *error_slice.true.shape), error_slice.affine, "its label")
    stored, box = laid_on(scan.voxels, Grid.of(scan), plane)
    if not stored.size:
        raise off_grid(scan.source, plane, "it lies beside it")
    hu = np.full(plane.shape, AIR_HU)
    hu[box] = scan.values(stored)
    return hu[0]


def report_unreadable_scan(scored: Scored, error: Exception) -> None:
    """Log the cause, and mark the case for the report, which must not hold the path in `error`."""
    logger.warning("case %s is scored without its scan: %s", scored.row["case"], one_line(error))
    scored.is_scan_unreadable = True


def add_images(scored: Sequence[Scored], scans: dict[str, Job]) -> None:
    """A case whose scan is missing, damaged or on another grid keeps its plain background."""
    for item in scored:
        if item.error_slices and (job := scans.get(item.row["case"])):
            try:
                scan = read_volume(job.path, job.series, job.files)
                for error_slice in item.error_slices:
                    error_slice.hu = _sample_hu(error_slice, scan)
            except (InputError, OSError) as error:
                report_unreadable_scan(item, error)
