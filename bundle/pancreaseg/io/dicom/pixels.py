"""The pixels of DICOM slices, in Hounsfield units."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from pydicom import Dataset

from pancreaseg.errors import InputError
from pancreaseg.io.archives import File
from pancreaseg.io.dicom.codecs import decode_frames, read_dataset
from pancreaseg.io.dicom.slices import Slice, frame_value, numbers
from pancreaseg.io.dicom.validation import suppress_validation

RESCALE_DEFAULTS = {"RescaleSlope": 1.0, "RescaleIntercept": 0.0}
MAX_THREADS = 4  # parsing holds the interpreter's lock, so more would only wait
AIR_HU = -1024
BRIGHT_HU = 500  # darker padding does no harm, and a wrong tag there would punch holes in tissue


def _without_padding(hu: np.ndarray, stored: np.ndarray, header: Dataset) -> None:
    """Turn bright padding into air. Only what reaches the image's side is padding; metal may have the same value."""
    if not (value := numbers(frame_value(header, 0, "PixelPaddingValue"), 1)):
        return
    limit = numbers(frame_value(header, 0, "PixelPaddingRangeLimit"), 1) or value
    bits = (1 << min(header.BitsStored, 16)) - 1  # as bit patterns, since writers confuse signed with unsigned
    low, high = sorted(int(end) & bits for end in (*value, *limit))
    if (hu[:, [0, -1]] > BRIGHT_HU).any():
        pattern = stored.astype(np.uint16) & bits
        is_padding = (pattern >= low) & (pattern <= high) & (hu > BRIGHT_HU)
        for side in (np.s_[:, :], np.s_[:, ::-1]):
            hu[side][np.logical_and.accumulate(is_padding[side], axis=1)] = AIR_HU


def _get_rescale_value(header: Dataset, frame_index: int, keyword: str) -> float | None:
    values = numbers(frame_value(header, frame_index, keyword, "PixelValueTransformationSequence"), 1)
    return values[0] if values else None


def check_rescale_tags(slices: Sequence[Slice], source: Path) -> None:
    """Raise InputError if some slices lack a rescale tag that others set to a non-default value."""
    for keyword, default in RESCALE_DEFAULTS.items():
        values = [_get_rescale_value(frame.header, frame.number, keyword) for frame in slices]
        if None in values and set(values) - {None, default}:
            raise InputError(
                f"{source}: {values.count(None)} of {len(values)} slices have no valid {keyword}, so their values "
                "cannot be converted to HU; export the series again with that tag kept"
            )


def _hounsfield(stored: np.ndarray, header: Dataset, number: int) -> np.ndarray:
    slope, intercept = (
        np.float32(_get_rescale_value(header, number, keyword) or default)
        for keyword, default in RESCALE_DEFAULTS.items()
    )
    hu = stored * slope + intercept
    _without_padding(hu, stored, header)
    return np.rint(hu, out=hu).clip(-32768, 32767, out=hu)


def _decoded(file: File, frames: list[int]) -> Iterator[np.ndarray]:
    with file.open() as stream:
        try:
            dataset = read_dataset(stream)
            pixels = decode_frames(dataset, frames, str(file.path))
            for number, stored in zip(frames, pixels, strict=True):
                yield _hounsfield(stored, dataset, number)
        except (InputError, MemoryError):
            raise
        except Exception:  # pydicom and its decoders raise many kinds
            raise InputError(f"{file.path}: its pixels are truncated or damaged; copy or export it again") from None


def read_pixels(slices: Sequence[Slice]) -> np.ndarray:
    """(slice, row, column) in whole HU, each slice by its own slope and intercept. Files are decoded side by side."""
    columns, rows = map(int, slices[0].plane.size)
    voxels, indices = np.empty((len(slices), rows, columns), np.int16), defaultdict(list)
    for index in sorted(range(len(slices)), key=lambda index: slices[index].number):
        indices[slices[index].file].append(index)

    @suppress_validation()
    def read(file: File) -> None:
        frames = _decoded(file, [slices[index].number for index in indices[file]])
        for index, pixels in zip(indices[file], frames, strict=True):
            voxels[index] = pixels

    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(read, indices))
    return voxels
