"""From the paths that a user gives to the scans to segment, with every refusal made before any work."""

import hashlib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pancreaseg.errors import InputError, require
from pancreaseg.files import file_stamp
from pancreaseg.geometry.scan import Scan
from pancreaseg.io import names
from pancreaseg.io.archives import in_archive, on_disk
from pancreaseg.io.names import FORMATS, NIFTI, case_name, is_archive, is_volume, looks_like_scan
from pancreaseg.io.read import read_volume

if TYPE_CHECKING:
    from pancreaseg.io.dicom.index import Index, Stack
    from pancreaseg.io.manifest import ManifestRow


@dataclass(frozen=True)
class Job:
    name: str
    path: Path
    series: str | None = None  # picks a DICOM stack
    files: tuple[Path, ...] = ()  # all that is read, where that is more than `path`
    reading: Future[Scan] | None = None
    part: str | None = None  # which part of those files is read, wherever they are
    manifest_row: "ManifestRow | None" = field(default=None, compare=False)
    is_listed: bool = False  # it came from a manifest alone, so its name depends on the other rows

    def read_ahead(self) -> "Job":
        """Start to inflate a NIfTI file now, on another core, while torch is imported."""
        is_nifti = self.path.name.lower().endswith(NIFTI)
        return replace(self, reading=ThreadPoolExecutor(1).submit(read_volume, self.path)) if is_nifti else self

    @property
    def is_dicom(self) -> bool:
        return not is_volume(self.path)

    @property
    def stamp(self) -> str:
        """Changes when the input does."""
        return hashlib.sha256(repr((self.part, file_stamp(*self.files or [self.path]))).encode()).hexdigest()[:16]


def without_series(name: str) -> str:
    """A DICOM job's name, less what tells it from the other stacks of its folder."""
    return re.sub(r"_series\d[\w-]*$", "", name)


def _index() -> type["Index"]:
    return require("pancreaseg.io.dicom.index", "formats").Index


def _name_passed_over(found: Iterable[str]) -> None:
    for what in found:
        print(f"pancreaseg: passed over {what}", file=sys.stderr)


def _archive_jobs(name: str, path: Path, wanted: str | None) -> list[Job]:
    """An archive that is of no use still gets a job, so that it fails by name and the rest go on."""
    try:
        with in_archive(path) as members:
            index = _index()(members, path)
        stacks = index.matching(wanted, path)
    except (InputError, OSError):
        return [Job(name, path, wanted)]
    inner = [f"{member.path}; unpack it to have it read" for member in members if looks_like_scan(member.path)]
    _name_passed_over([*index.passed_over, *inner])
    if len(index.stacks) == 1:
        return [Job(name, path)]
    return [Job(f"{name}_{stack.name(path)}", path, stack.key, part=stack.private_name) for stack in stacks]


def _file_jobs(name: str, path: Path, wanted: str | None) -> list[Job]:
    if is_archive(path):
        return _archive_jobs(name, path, wanted)
    data = names.data_files(path)
    return [Job(name, path, files=(path, *data) if data else ())]


def _stack_job(name: str, path: Path, stack: "Stack") -> Job:
    start = stack.slices[0].number
    shares_its_files = not stack.is_alone and len(stack.paths) < len(stack.slices)
    return Job(name, path, stack.key, stack.paths, part=f"{stack.uid} {start}" if shares_its_files else stack.uid)


def _stack_name(stack: "Stack", folder: Path) -> str:
    """Its path below the folder that was given. A disc's DICOM folder is named with what holds it."""
    parts = stack.home.relative_to(folder).parts
    prefix = [] if parts and parts[0].upper() != "DICOM" else [folder.resolve().name]
    return "_".join(filter(None, [*prefix, stack.name(folder)]))


def _files_to_search(folder: Path, output: Path) -> list[Path]:
    files, results = names.files_under(folder), output.resolve()
    if results != folder.resolve() and results.is_relative_to(folder.resolve()):
        inner = folder / results.relative_to(folder.resolve())
        files = [path for path in files if not path.is_relative_to(inner)]
    return [path for path in files if names.header_of(path) == path]


def _folder_jobs(folder: Path, wanted: str | None, output: Path) -> list[Job]:
    jobs, dicom = [], []
    for path in _files_to_search(folder, output):
        if names.is_dicom(path):
            dicom.append(path)
        elif looks_like_scan(path):
            jobs += _file_jobs("_".join([*path.relative_to(folder).parent.parts, case_name(path)]), path, wanted)
    if dicom:
        index = _index()(on_disk(dicom), folder)
        stacks = index.matching(wanted, folder) if index.stacks or not jobs else []
        jobs += [_stack_job(_stack_name(stack, folder), stack.home, stack) for stack in stacks]
        _name_passed_over(index.passed_over)
    if not jobs:
        raise InputError(f"{folder}: no CT found; give {FORMATS}")
    return jobs


def _slice_jobs(paths: list[Path], wanted: str | None) -> list[Job]:
    """DICOM files of one folder, as `*.dcm` gives them: a job for each stack, named after its first such file."""
    index, given = _index().beside(paths), set(paths)
    firsts = {stack.key: next(filter(given.__contains__, stack.paths), paths[0]) for stack in index.stacks}
    uses, jobs = Counter(firsts.values()), []
    for stack in index.matching(wanted, paths[0]):
        path = firsts[stack.key]
        jobs.append(_stack_job(case_name(path) + (f"_series{stack.label}" if uses[path] > 1 else ""), path, stack))
    return jobs


def find_jobs(inputs: str | Path | Iterable[str | Path] | None, output: str | Path, series: object = None) -> list[Job]:
    if inputs is None:
        return []
    paths: Sequence[object] = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    wanted = None if series is None else str(series)
    jobs: list[Job] = []
    slices = defaultdict(list)
    for path in (names.header_of(Path(str(path))) for path in paths):
        if path.is_dir():
            jobs += _folder_jobs(path, wanted, Path(str(output)))
        elif not path.is_file():
            raise InputError(f"{path}: no such file or folder")
        elif names.is_dicom(path):
            slices[path.parent].append(path)
        elif looks_like_scan(path):
            jobs += _file_jobs(case_name(path), path, wanted)
        else:
            raise InputError(f"{path}: not a format that pancreaseg reads; give {FORMATS}")
    taken = {job.series for job in jobs}
    jobs += [job for files in slices.values() for job in _slice_jobs(files, wanted) if job.series not in taken]
    return list(dict.fromkeys(jobs))
