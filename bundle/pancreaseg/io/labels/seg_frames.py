"""The stored values of a DICOM SEG's frames. pydicom decodes one bit per pixel only if it is uncompressed."""

import math
import zlib
from collections.abc import Iterator

import imagecodecs
import numpy as np
from pydicom import Dataset, uid

from pancreaseg.errors import InputError
from pancreaseg.io.dicom.codecs import decode_frames, iter_codestreams

DEFLATED_FRAME_SYNTAX = "1.2.840.10008.1.2.8.1"
RLE_HEADER_BYTES = 64


def _unpack_bits(data: np.ndarray, first_bit: int, pixel_count: int) -> np.ndarray:
    frame_bytes = data[first_bit // 8 : math.ceil((first_bit + pixel_count) / 8)]
    return np.unpackbits(frame_bytes, bitorder="little")[first_bit % 8 :][:pixel_count]


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _find_frame_stride_bits(data: np.ndarray, seg: Dataset, source: str) -> int:
    """Return the number of bits from one frame to the next.

    The standard has no padding between frames, but some writers pad each to 8 or 16 bits. The first layout that
    explains the length of PixelData is used. The final padding byte is no evidence, since it is not always zero.
    """
    pixel_count = seg.Rows * seg.Columns
    frame_count = int(seg.NumberOfFrames)
    if 8 * data.size < frame_count * pixel_count:
        raise EOFError("PixelData ends before the last frame")
    if seg.Columns % 8 == 0 and pixel_count % 16 == 0:  # no writer needs padding
        return pixel_count
    for alignment in (1, 8, 16):
        stride = _round_up(pixel_count, alignment)
        if 0 <= 8 * data.size - frame_count * stride < 16:
            return stride
    raise InputError(
        f"{source}: PixelData has {data.size} bytes, which does not fit {frame_count} frames of "
        f"{seg.Rows} x {seg.Columns} bits; export the label again, or as NIfTI"
    )


def _iter_native_binary_frames(seg: Dataset, source: str) -> Iterator[np.ndarray]:
    data = np.frombuffer(seg.PixelData, np.uint8)
    if seg.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian and seg["PixelData"].VR == "OW":
        data = data.view(np.uint16).byteswap().view(np.uint8)
    stride = _find_frame_stride_bits(data, seg, source)
    for index in range(int(seg.NumberOfFrames)):
        yield _unpack_bits(data, index * stride, seg.Rows * seg.Columns)


def _decompress_frame(codestream: bytes, seg: Dataset) -> np.ndarray:
    """Decode a deflated frame, or a binary RLE frame. RLE writers store either a bit or a byte per pixel."""
    pixel_count = seg.Rows * seg.Columns
    if seg.file_meta.TransferSyntaxUID == DEFLATED_FRAME_SYNTAX:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(codestream, 2 * pixel_count)
    else:
        segment = codestream[RLE_HEADER_BYTES:] + b"\0"  # makes a trailing pad byte a complete run
        data = bytes(imagecodecs.packbits_decode(segment))
    if seg.BitsAllocated == 1 and len(data) < pixel_count:
        return _unpack_bits(np.frombuffer(data, np.uint8), 0, pixel_count)
    return np.frombuffer(data, "<u2" if seg.BitsAllocated == 16 else np.uint8, pixel_count)


def iter_seg_frames(seg: Dataset, source: str) -> Iterator[np.ndarray]:
    """Yield the stored values of each frame as (row, column).

    Raises:
        InputError: if the transfer syntax is not supported, or the length of PixelData fits no known layout.
    """
    syntax = seg.file_meta.TransferSyntaxUID
    is_binary = seg.BitsAllocated == 1
    if is_binary and syntax in uid.UncompressedTransferSyntaxes:
        frames = _iter_native_binary_frames(seg, source)
    elif syntax == DEFLATED_FRAME_SYNTAX or (is_binary and syntax == uid.RLELossless):
        frames = (_decompress_frame(codestream, seg) for codestream in iter_codestreams(seg))
    else:
        frames = decode_frames(seg, range(int(seg.NumberOfFrames)), source)
    return (frame.reshape(seg.Rows, seg.Columns) for frame in frames)
