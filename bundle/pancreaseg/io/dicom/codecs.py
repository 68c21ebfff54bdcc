"""The stored values of DICOM frames, in any supported transfer syntax.

JPEG, JPEG-LS and JPEG 2000 are decoded by imagecodecs, which is faster than pydicom's plugins and releases the GIL.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import IO

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels

from pancreaseg.errors import InputError

DECODERS: dict[str, Callable[[bytes], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), imagecodecs.jpeg2k_decode),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), imagecodecs.jpeg2k_decode),
}
SUPPORTED_SYNTAXES = (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *DECODERS)
JPEG_END_MARKER = b"\xff\xd9"
MAX_TRAILING_BYTES = 16  # some writers pad after the end marker
JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3)  # SOF0 to SOF3


def read_dataset(stream: IO[bytes], stop_before_pixels: bool = False) -> Dataset:
    """Parse a DICOM file. One with no file meta information gets the default transfer syntax."""
    dataset = pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    return dataset


def iter_codestreams(dataset: Dataset) -> Iterator[bytes]:
    """Yield each frame of encapsulated PixelData, still compressed."""
    return generate_frames(dataset.PixelData, number_of_frames=int(dataset.get("NumberOfFrames") or 1))


def _read_jpeg_precision(codestream: bytes) -> int:
    """Return the sample precision in the frame header (ITU-T T.81, B.2.2)."""
    offset = 2
    while (marker := codestream[offset + 1]) not in JPEG_FRAME_MARKERS:
        is_fill_byte = marker == 0xFF
        offset += 1 if is_fill_byte else 2 + int.from_bytes(codestream[offset + 2 : offset + 4])
    return codestream[offset + 4]


def _decode_codestream(codestream: bytes, dataset: Dataset) -> np.ndarray:
    """Decode one frame. Where its precision differs from BitsStored, the values are those that ITK gives."""
    syntax = dataset.file_meta.TransferSyntaxUID
    bit_count = dataset.BitsStored
    if syntax in uid.JPEGTransferSyntaxes:
        if JPEG_END_MARKER not in codestream.rstrip(b"\0")[-MAX_TRAILING_BYTES:]:
            raise EOFError("no JPEG end marker")  # libjpeg would silently fill the missing rows
        bit_count = min(bit_count, _read_jpeg_precision(codestream))
    samples = DECODERS[syntax](codestream)
    if samples.shape != (dataset.Rows, dataset.Columns):
        raise ValueError(f"the frame has shape {samples.shape}, which contradicts Rows and Columns")
    is_signed = dataset.get("PixelRepresentation") == 1
    if is_signed and samples.dtype.kind == "i":
        return samples
    item_size = max(samples.itemsize, dataset.BitsAllocated // 8)
    unused_bit_count = 8 * item_size - bit_count
    samples = samples.astype(f"{'i' if is_signed else 'u'}{item_size}")
    return samples << unused_bit_count >> unused_bit_count  # the right shift extends the sign


def decode_frames(dataset: Dataset, indices: Sequence[int], source: str) -> Iterator[np.ndarray]:
    """Yield stored values as (row, column).

    Args:
        dataset: an image with one sample per pixel.
        indices: the frames to decode, from 0 and in ascending order.
        source: the file's name, for error messages.

    Raises:
        InputError: if the transfer syntax is not supported.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in SUPPORTED_SYNTAXES:
        raise InputError(f"{source}: the transfer syntax {syntax.name} is not supported; export it uncompressed")
    if syntax not in DECODERS:
        return iter_pixels(dataset, indices=indices)
    requested = set(indices)
    codestreams = enumerate(iter_codestreams(dataset))
    return (_decode_codestream(codestream, dataset) for index, codestream in codestreams if index in requested)
