"""NIfTI-1 and NIfTI-2, through ISA-L's gzip."""

import io
import math
import struct
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from pancreaseg.errors import InputError
from pancreaseg.files import atomic
from pancreaseg.geometry.scan import Scan, checked_shape
from pancreaseg.io.names import NIFTI_PAIR, case_name, data_files

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by xyzt_units code: metres, microns
CHUNK_BYTES = 1 << 20
MAX_EXTENSION_BYTES = 16 << 20
SPACING_TOLERANCE = 0.01  # relative
SIGNATURE = b"pancreaseg, model-labelled"
DAMAGE: tuple[Any, ...] = (EOFError, ValueError, KeyError, igzip.BadGzipFile, isal_zlib.error, HeaderDataError)
GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def _affine_mm(header: nib.Nifti1Header) -> np.ndarray:
    """The sform, or else the qform, in millimetres. With neither, only the voxel size is known."""
    if header["sform_code"] > 0:
        affine = header.get_sform()
    elif header["qform_code"] > 0:
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1
        affine = header.get_qform()
    else:
        affine = np.diag([*np.abs(header["pixdim"][1:4]), 1.0]).astype(float)
    affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine


def check_spacing_consistency(scan: Scan) -> None:
    """Raise InputError if a NIfTI header has both forms, and they give different voxel sizes.

    `pixdim` is the qform's voxel size. Under gantry tilt it may be measured along the slices' normal. One value on all
    three axes that matches none of the sform's is a writer's default, and is ignored.
    """
    if scan.header is None or scan.header["sform_code"] <= 0 or scan.header["qform_code"] <= 0:
        return
    pixdim = np.abs(scan.header["pixdim"][1:4])
    axes = scan.header.get_sform()[:3, :3]
    sform_spacing = np.linalg.norm(axes, axis=0)
    normal_spacing = 1 / np.linalg.norm(np.linalg.inv(axes), axis=1)
    matches = np.isclose([sform_spacing, normal_spacing], pixdim, rtol=SPACING_TOLERANCE).any(0)
    is_default = not (pixdim > 0).all() or (np.ptp(pixdim) == 0 and not matches.any())
    if not (matches.all() or is_default):
        sform_text, qform_text = (" x ".join(f"{size:.4g}" for size in sizes) for sizes in (sform_spacing, pixdim))
        raise InputError(
            f"{scan.source}: the voxel size is {sform_text} by the sform but {qform_text} by the qform and pixdim; "
            "give the scan's DICOM, or set the wrong form's code to 0"
        )


def _check_scalar(dtype: np.dtype, source: str) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{source}: RGB or complex voxels; give the CT itself, in Hounsfield units")


def _open(path: Path) -> Any:
    return igzip.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb")


def _read_header(path: Path) -> nib.Nifti1Header:
    with _open(path) as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
    kind = next((k for k in (nib.Nifti1Header, nib.Nifti2Header) if k.may_contain_header(start)), None)
    if kind is None and nib.AnalyzeHeader.may_contain_header(start):
        raise InputError(f"{path}: an Analyze header has no orientation; convert the scan to NIfTI from its DICOM")
    if kind is None:
        raise InputError(f"{path}: not a NIfTI file; check its name and that it was copied whole")
    # nibabel's own check would turn a spacing of zero into 1 mm.
    return kind(start[: kind.sizeof_hdr], check=False)


def description_of(path: Path) -> str:
    return _read_header(path)["descrip"].item().decode("latin-1")


def read_extensions(path: Path) -> list[bytes]:
    """Return the content of each header extension, up to the first that is malformed or past MAX_EXTENSION_BYTES."""
    header = _read_header(path)
    is_pair = path.name.lower().endswith(NIFTI_PAIR)
    end = MAX_EXTENSION_BYTES if is_pair else min(header.get_data_offset(), MAX_EXTENSION_BYTES)
    with _open(path) as stream:
        data = stream.read(end)
    contents = []
    offset = header.single_vox_offset
    while offset + 8 <= len(data) and (size := struct.unpack_from(f"{header.endianness}i", data, offset)[0]) >= 8:
        contents.append(data[offset + 8 : offset + size])
        offset += size
    return contents


def _voxels_at(path: Path, header: nib.Nifti1Header) -> tuple[Path, int]:
    """The file that holds the voxels, and where in it they start."""
    if not path.name.lower().endswith(NIFTI_PAIR):
        return path, max(header.get_data_offset(), header.single_vox_offset)
    if not (data := data_files(path)):
        raise InputError(f"{path}: its voxels, {case_name(path)}.img, are not beside it; copy both files")
    return data[0], header.get_data_offset()


def _read(path: Path) -> Scan:
    header, source = _read_header(path), str(path)
    shape, dtype = checked_shape(header.get_data_shape(), source), header.get_data_dtype()
    _check_scalar(dtype, source)
    affine = _affine_mm(header)
    slope, intercept = header.get_slope_inter()
    data, start = _voxels_at(path, header)
    buffer = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    with _open(data) as stream:
        stream.seek(start)
        for offset in range(0, buffer.size, CHUNK_BYTES):
            chunk = buffer[offset : offset + CHUNK_BYTES]
            if stream.readinto(chunk) < chunk.size:
                raise EOFError("it ends before the last voxel")
        stream.read(1)  # reaches the gzip checksum
    return Scan(buffer.view(dtype).reshape(shape, order="F"), affine, source, slope or 1.0, intercept or 0.0, header)


def read_nifti(path: Path) -> Scan:
    try:
        return _read(path)
    except InputError:
        raise
    except DAMAGE as e:
        raise InputError(f"{path}: truncated or damaged ({e}); copy or convert it again") from None


def from_nibabel(image: nib.spatialimages.SpatialImage) -> Scan:
    filename = image.get_filename()
    source = filename or "the image"
    shape = checked_shape(image.shape, source)
    _check_scalar(image.get_data_dtype(), source)
    if image.affine is None or not isinstance(image, nib.Nifti1Pair):
        raise InputError(f"{source}: no NIfTI orientation; pass a nibabel.Nifti1Image that has an affine")
    image.update_header()
    header = image.header.copy()
    affine = _affine_mm(header)
    if isinstance(image.dataobj, nib.arrayproxy.ArrayProxy):
        voxels, scaling = image.dataobj.get_unscaled(), (float(image.dataobj.slope), float(image.dataobj.inter))
    else:
        voxels, scaling = np.asarray(image.dataobj), (1.0, 0.0)
    scan = Scan(voxels.reshape(shape), affine, source, *scaling, header, path=Path(filename) if filename else None)
    check_spacing_consistency(scan)
    return scan


def header_like(scan: Scan, dtype: type, description: bytes = SIGNATURE) -> nib.Nifti1Header:
    """A header with the scan's geometry and none of its text, which may name the patient."""
    header = nib.Nifti2Header() if isinstance(scan.header, nib.Nifti2Header) else nib.Nifti1Header()
    header.set_data_shape(scan.voxels.shape)
    header.set_data_dtype(dtype)
    header["descrip"] = description
    if scan.header is None:
        header.set_qform(scan.affine, code="scanner")
        if not np.allclose(header.get_qform(), scan.affine, atol=1e-2):  # a qform cannot hold a gantry's tilt
            header["qform_code"] = 0
        header.set_sform(scan.affine, code="scanner")
        header.set_xyzt_units("mm")
    else:
        for name in GEOMETRY_FIELDS:
            header[name] = scan.header[name]
    return header


def _packing(file: IO[bytes], path: Path) -> Any:
    return igzip.IGzipFile("", "wb", 1, file, mtime=0) if path.suffix.lower() == ".gz" else file


def write_nifti(
    path: Path, scan: Scan, part: np.ndarray, box: tuple[slice, ...], description: bytes = SIGNATURE
) -> None:
    """Write a volume on the scan's grid that is `part` inside the box and zero elsewhere, a slice at a time."""
    header, start = header_like(scan, part.dtype.type, description), io.BytesIO()
    header.set_slope_inter(1, 0)
    header.write_to(start)
    plane = np.zeros(scan.voxels.shape[1::-1], part.dtype)
    with atomic(path) as partial, partial.open("wb") as file, _packing(file, path) as stream:
        stream.write(start.getvalue())
        for k in range(scan.voxels.shape[2]):
            plane[box[1], box[0]] = part[:, :, k - box[2].start].T if box[2].start <= k < box[2].stop else 0
            stream.write(plane)
