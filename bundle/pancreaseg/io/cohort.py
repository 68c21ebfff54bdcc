"""Joining a manifest to the scans of a batch."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pancreaseg.errors import InputError, one_line
from pancreaseg.io.jobs import Job, find_jobs
from pancreaseg.io.manifest import Manifest, read_manifest

MAX_NAME_DEPTH = 3  # directories above a listed scan that can become part of its case name
logger = logging.getLogger(__name__)


def _find_listed_jobs(manifest: Manifest, output_directory: str | Path, series: object) -> list[Job]:
    """Name the scans as if the directory that contains them all had been the input."""
    paths = [row.unresolved_scan for row in manifest.rows if row.scan.exists()]
    parents = [path.parent for path in paths]
    common_parents = {
        anchor: Path(os.path.commonpath([parent for parent in parents if parent.anchor == anchor]))
        for anchor in {parent.anchor for parent in parents}
    }
    jobs: dict[object, Job] = {}
    for path in paths:
        directories = path.parent.relative_to(common_parents[path.anchor]).parts[-MAX_NAME_DEPTH:]
        try:
            found = find_jobs(path, output_directory, series)
        except InputError as error:
            logger.warning("%s: %s", manifest.path, one_line(error))
            continue
        for job in found:
            is_below = job.path != path and path.is_dir() and job.path.relative_to(path).parts[0].upper() != "DICOM"
            name = "_".join([*directories, *([path.name] if is_below else []), job.name])
            jobs.setdefault((job.path, job.part), replace(job, name=name, is_listed=True))
    return list(jobs.values())


def _attach_rows(jobs: Sequence[Job], manifest: Manifest) -> list[Job]:
    rows = [manifest.find_row(None, f"{job.name}.json") or manifest.find_row(job.path, job.name) for job in jobs]
    matched = {row.row_number for row in rows if row}
    if not matched:
        raise InputError(
            f"{manifest.path}: no row matches a scan; the first has `scan` {manifest.rows[0].scan_text!r}, "
            "and a path must be absolute or relative to the manifest"
        )
    for row in manifest.rows:
        if row.row_number not in matched:
            logger.warning("%s, row %d: `scan` %r matches no scan", manifest.path, row.row_number, row.scan_text)
    if unlisted := [job.name for job, row in zip(jobs, rows) if row is None]:
        logger.warning("%s: has no row for %s", manifest.path, ", ".join(unlisted))
    return [replace(job, manifest_row=row) for job, row in zip(jobs, rows)]


def find_cohort_jobs(
    inputs: str | Path | Iterable[str | Path] | None,
    output_directory: str | Path,
    series: object = None,
    manifest_path: str | Path | None = None,
) -> list[Job]:
    """Return a job for each scan, with its manifest row. Unmatched rows and scans are logged.

    Args:
        inputs: scans or directories. If there are none, the scans are those that the manifest lists.
        output_directory: is not searched for scans.
        series: the number or UID of the DICOM series to select.
        manifest_path: a manifest, or None.
    """
    if manifest_path is None:
        return find_jobs(inputs, output_directory, series)
    manifest = read_manifest(str(manifest_path))
    if manifest.path.resolve() == Path(str(output_directory), "summary.csv").resolve():
        raise InputError(f"{manifest.path}: is an output, so it cannot be the manifest; rename it")
    if inputs:
        return _attach_rows(find_jobs(inputs, output_directory, series), manifest)
    return _attach_rows(_find_listed_jobs(manifest, output_directory, series), manifest)
