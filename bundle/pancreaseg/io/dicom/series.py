"""A stack of DICOM slices as a scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import LPS_TO_RAS, DicomIdentity, Scan, checked_shape
from pancreaseg.io.archives import in_archive, on_disk
from pancreaseg.io.dicom.index import Index, Stack
from pancreaseg.io.dicom.pixels import check_rescale_tags, read_pixels
from pancreaseg.io.dicom.placement import place
from pancreaseg.io.dicom.stacks import by_position
from pancreaseg.io.dicom.validation import suppress_validation
from pancreaseg.io.names import files_under, is_archive, looks_like_scan


def _check(stack: Stack, source: Path) -> None:
    first = stack.slices[0]
    if first.identity.not_hounsfield:
        raise InputError(
            f"{source}: its values are not Hounsfield units ({first.identity.not_hounsfield}); "
            "give the study's conventional or monoenergetic CT"
        )
    if first.missing_tag:
        raise InputError(
            f"{source}: its images have no valid {first.missing_tag}, so they cannot be placed; "
            "export them with that tag kept"
        )
    positions = by_position(stack.slices)
    if len(positions) < 2:
        raise InputError(
            f"{source}: one 2D image, or several that are not parallel; give the folder that holds the whole series"
        )
    if repeated := sum(len(same_place) > 1 for same_place in positions):
        raise InputError(
            f"{source}: {repeated} positions have several different slices, and no UID, number or time says which "
            "belong together; put each phase or patient in a folder of its own"
        )
    check_rescale_tags(stack.slices, source)
    checked_shape((*map(int, first.plane.size), len(positions)), str(source))


def _interpolated(slices: np.ndarray, slice_of_plane: np.ndarray) -> np.ndarray:
    planes = np.empty((len(slice_of_plane), *slices.shape[1:]), slices.dtype)
    for plane, at in zip(planes, slice_of_plane):
        share = np.float32(at % 1)
        plane[:] = np.rint((1 - share) * slices[int(at)] + share * slices[int(np.ceil(at))])
    return planes


def _read(stack: Stack, source: Path) -> Scan:
    """Voxels are (column, row, plane). `dicom` has the nearest slice to each plane."""
    _check(stack, source)
    placement, voxels = place(stack.slices, source), read_pixels(stack.slices)
    if np.array_equal(placement.slice_of_plane, np.arange(len(voxels))):
        positions_mm = placement.affine[:3, 3] + np.outer(placement.slice_of_plane, placement.affine[:3, 2])
    else:
        positions_mm = np.array([frame.position for frame in stack.slices]) @ LPS_TO_RAS[:3, :3]
        voxels = _interpolated(voxels, placement.slice_of_plane)
    nearest = [stack.slices[index] for index in np.rint(placement.slice_of_plane).astype(int)]
    identity = DicomIdentity.from_values(
        (frame.header.get("PatientID") for frame in stack.slices),
        (frame.header.get("FrameOfReferenceUID") for frame in stack.slices),
    )
    return Scan(
        voxels.T, placement.affine, str(source), dicom=nearest, identity=identity, slice_positions_mm=positions_mm
    )


@suppress_validation()
def read_dicom(path: Path, series: str | int | None = None, files: Sequence[Path] = ()) -> Scan:
    """A folder, an archive, a multi-frame file, or one file of a series. Known `files` spare a search."""
    wanted = None if series is None else str(series)
    if is_archive(path) and path.is_file():
        with in_archive(path) as members:
            index = Index(members, path, keep_headers=True)
            if not index.stacks and (inner := next((m.path for m in members if looks_like_scan(m.path)), None)):
                raise InputError(f"{path}: only DICOM is read inside an archive, and it holds {inner.name}; unpack it")
            return _read(index.choose(wanted, path), path)
    if files or path.is_dir():
        index = Index(on_disk(files or files_under(path)), path if path.is_dir() else path.parent, keep_headers=True)
    else:
        index = Index.beside([path], keep_headers=True)
    return _read(index.choose(wanted, path), path)
