"""Measuring the masks that another tool or a person made."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pancreaseg import __version__
from pancreaseg.data.legend import Reading
from pancreaseg.data.masks import MaskSet
from pancreaseg.data.orientation import orient_scan
from pancreaseg.errors import InputError
from pancreaseg.files import file_stamp, value_digest
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.checks import check_hounsfield
from pancreaseg.io.jobs import Job
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.read import list_label_sources
from pancreaseg.io.read import read_volume
from pancreaseg.measure.density import TISSUE_HU, spleen_hu
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.measured import MeasuredMask
from pancreaseg.results.outputs import SUFFIXES, check_not_inputs
from pancreaseg.results.progress import Progress, as_data
from pancreaseg.results.record import GIVEN
from pancreaseg.results.resume import Resumer
from pancreaseg.structures import GLAND, INSIDE_GLAND


def measure_reading(name: str, scan: Scan, reading: Reading, listed: Sequence[str] = ()) -> MeasuredMask:
    """A lesion or a duct counts as looked for if the file has one, or if the masks' legend has `listed` it."""
    grid, source = Grid.of(scan), reading.file.source
    reading.file.check_on(grid)
    if reading.file.segments and all(meaning.structure != GLAND for meaning in reading.meanings):
        raise InputError(f"{source}: marks no pancreas, only other structures; check the file and --label")
    contents = {part: reading.mask(part, grid) for part in INSIDE_GLAND if reading.segments(part) or part in listed}
    spleen = spleen_hu(scan, reading.mask("spleen", grid), scan.affine) if reading.segments("spleen") else None
    measured = MeasuredMask.of(name, scan, reading.mask(GLAND, grid).view(np.uint8), GIVEN, contents, spleen)
    if measured.gland and np.median(measured.gland.hu) < TISSUE_HU[0]:
        raise InputError(f"{source}: lies mostly over air in {scan.source}; check that they are of one scan")
    return measured


@dataclass
class GivenMasks:
    """Stands where a model's pipeline does in a batch: it reads each scan's mask instead of making one."""

    masks: MaskSet

    def settings(self, job: Job) -> str:
        """Changes when the mask, or the way to read it, does."""
        path = self.masks.files.get(job.name)
        files = [] if path is None else list_label_sources(path)
        return f"{__version__} {value_digest([file_stamp(*files), repr(self.masks.legend)])}"

    def prepare(self, data: dict[str, Any]) -> dict[str, Any]:
        job: Job = data["job"]
        if job.name not in self.masks.files:
            raise InputError(f"{job.path}: {self.masks.path} has no mask named {job.name}")
        scan = read_volume(job.path, job.series, job.files)
        check_hounsfield(scan)
        return {**data, "scan": orient_scan(scan)}

    def finish(self, data: dict[str, Any]) -> dict[str, Any]:
        name = data["job"].name
        return {**data, "segmented": measure_reading(name, data["scan"], self.masks.read(name), self.masks.listed)}


def _name_left_over(masks: MaskSet, paired: MaskSet) -> None:
    """So that no patient goes missing unseen. An output folder's other maps are not masks."""
    left = set(masks.files.values()) - set(paired.files.values())
    for path in sorted(
        path for path in left if not path.name.endswith((SUFFIXES["probability"], SUFFIXES["structures"]))
    ):
        print(f"pancreaseg: passed over {path}, since no scan has its name", file=sys.stderr)


def measure_folder(
    jobs: Sequence[Job], masks: MaskSet, folder: OutputFolder, extras: Sequence[str], identify: bool
) -> None:
    """Ends the process with status 1 if one failed."""
    folder.check(jobs, extras)
    given = GivenMasks(masks.paired_with([job.name for job in jobs], "scan"))
    outputs = [folder.case(job.name)[kind] for job in jobs for kind in SUFFIXES]
    check_not_inputs(outputs, masks.files.values())
    resumer = Resumer(folder, jobs, given, extras, given.settings, identify, is_given=True)
    progress = Progress(resumer, as_data(jobs), torch.device("cpu"))
    _name_left_over(masks, given.masks)
    with progress.running():
        for outcome in progress.outcomes_to_come:
            progress.tell(outcome)
    if given.masks.taken:
        print(given.masks.describe())
    progress.summarise(progress.outcomes)
    progress.exit_if_failed(progress.outcomes)
