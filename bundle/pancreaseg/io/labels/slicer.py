"""NRRD labels. 3D Slicer names its segments in the header, and keeps those that overlap in separate layers."""

import re
from collections import defaultdict
from pathlib import Path

import SimpleITK

from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import Scan, checked_shape
from pancreaseg.io.itk import ras_affine
from pancreaseg.io.labels.segments import LabelFile, get_label_grid, segments_of
from pancreaseg.io.read import read_labels


def _names_by_layer(reader: SimpleITK.ImageFileReader) -> dict[int, dict[int, str]]:
    """Before version 4.11, Slicer gave each segment a layer of its own and the value 1, and wrote down neither."""
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    names: dict[int, dict[int, str]] = defaultdict(dict)
    for found in filter(None, (re.fullmatch(r"Segment(\d+)_Name", key) for key in header)):
        layer = int(header.get(f"Segment{found[1]}_Layer") or found[1])
        names[layer][int(header.get(f"Segment{found[1]}_LabelValue") or 1)] = header[found[0]]
    return names


def _layers(reader: SimpleITK.ImageFileReader, path: Path) -> list[Scan]:
    checked_shape(reader.GetSize(), str(path))
    image = reader.Execute()
    return [Scan(layer, ras_affine(image), str(path)) for layer in SimpleITK.GetArrayFromImage(image).T]


def read_slicer_segmentation(path: Path) -> LabelFile | None:
    """Read an NRRD file whose header names its segments. Return None for any other NRRD file."""
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        names = _names_by_layer(reader)
        layers = _layers(reader, path) if names and reader.GetNumberOfComponents() > 1 else None
    except InputError:
        raise
    except (RuntimeError, ValueError):
        raise InputError(f"{path}: truncated or damaged; copy or save it again") from None
    if not names:
        return None
    layers = layers or [read_labels(path)]
    segments = (segment for number, layer in enumerate(layers) for segment in segments_of(layer, names[number]))
    return LabelFile(str(path), tuple(segments), get_label_grid(layers))
