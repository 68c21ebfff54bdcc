"""NRRD and MetaImage, through SimpleITK."""

import itertools
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK

from pancreaseg.errors import InputError
from pancreaseg.files import atomic
from pancreaseg.geometry.scan import LPS_TO_RAS, Scan, checked_shape

HEADER_LINES = 2000


class _Voxels:
    """Lends an image's buffer to numpy, and keeps the image alive for as long as the array is."""

    def __init__(self, image: SimpleITK.Image) -> None:
        self.image, self.__array_interface__ = image, SimpleITK.GetArrayViewFromImage(image).__array_interface__


def _header_text(path: Path) -> str:
    """ITK fills in whatever geometry a header lacks, so only the text says whether it was there."""
    with path.open("rb") as file:
        lines = itertools.takewhile(lambda line: not line.startswith(b"ElementDataFile"), file)
        return b"".join(itertools.islice(lines, HEADER_LINES)).decode("latin-1")


def _nrrd_lacks(header: str) -> str | None:
    if not (space := re.search(r"(?im)^space: *(\S+)", header)):
        return "no space field"
    if not re.match(r"(?i)(left|right)-|LPS|RAS|LAS", space[1]):
        return f"its space, {space[1]}, says nothing of the patient"
    return None if re.search(r"(?im)^space ?directions:", header) else "no space directions"


def _metaimage_lacks(header: str) -> str | None:
    """ITK goes by the matrix alone. With none it assumes the identity, which MetaImage calls RAI."""
    if not re.search(r"(?m)^\s*((TransformMatrix|Rotation|Orientation)\s*=|AnatomicalOrientation\s*=\s*RAI)", header):
        return "no TransformMatrix"
    return None if re.search(r"(?m)^\s*Element(Spacing|Size)\s*=", header) else "no ElementSpacing"


def ras_affine(image: SimpleITK.Image | SimpleITK.ImageFileReader) -> np.ndarray:
    directions = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    return LPS_TO_RAS @ nib.affines.from_matvec(directions * image.GetSpacing()[:3], image.GetOrigin()[:3])


def write_itk(path: Path, image: SimpleITK.Image, affine: np.ndarray) -> None:
    """Write an image with this RAS affine in place of its own."""
    axes, origin = nib.affines.to_matvec(LPS_TO_RAS @ affine)
    spacing = np.linalg.norm(axes, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())
    with atomic(path) as partial:
        SimpleITK.WriteImage(image, str(partial), useCompression=True, compressionLevel=1)


def read_itk(path: Path) -> Scan:
    reader, nrrd = SimpleITK.ImageFileReader(), path.suffix.lower() in (".nrrd", ".nhdr")
    reader.SetImageIO("NrrdImageIO" if nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        shape = checked_shape(
            [*reader.GetSize(), *[reader.GetNumberOfComponents()] * (reader.GetDimension() > 2)], str(path)
        )
        if lack := (_nrrd_lacks if nrrd else _metaimage_lacks)(_header_text(path)):
            raise InputError(f"{path}: the header has no orientation ({lack}); convert the scan again from its DICOM")
        image = reader.Execute()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].split("): ")[-1]
        raise InputError(f"{path}: truncated or damaged ({cause}); copy or convert it again") from None
    return Scan(np.asarray(_Voxels(image)).T.reshape(shape), ras_affine(image), str(path))
