"""Small scans and labels, and labels written as other tools write them."""

import nibabel as nib
import numpy as np
import SimpleITK
from dicom_series import item
from pydicom import FileMetaDataset, uid

AFFINE = np.diag([4.0, 5.0, 6.0, 1.0])
SHAPE = (16, 14, 12)


def stripes(*values):
    """A label with a block of 2 x 8 x 6 voxels for each value. No flip leaves it as it is."""
    label = np.zeros(SHAPE, np.uint8)
    for place, value in enumerate(values):
        label[2 + 2 * place : 4 + 2 * place, 2:10, 2:8] = value
    return label


def ct(seed):
    return ((np.arange(np.prod(SHAPE)).reshape(SHAPE) * 37 + seed) % 251 - 100).astype(np.int16)


def save(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)
    return path


def create_contour(indices, affine=AFFINE, geometric_type="CLOSED_PLANAR", decimal_count=3):
    """Return an item of ContourSequence through these voxel indices of the RAS `affine`."""
    points = nib.affines.apply_affine(np.diag([-1, -1, 1, 1]) @ affine, indices)
    data = [f"{value:.{decimal_count}f}" for value in points.ravel()]
    return item(ContourGeometricType=geometric_type, ContourData=data)


def create_rectangle(x_range, y_range, slice_index):
    """Return a contour around the voxels in these ranges of one slice."""
    corners = ((0, 0), (1, 0), (1, 1), (0, 1))
    return create_contour([(x_range[i] - 0.5, y_range[j] - 0.5, slice_index) for i, j in corners])


def save_rtstruct(path, contours_by_name, syntax=uid.ImplicitVRLittleEndian, **attributes):
    dataset = item(Modality="RTSTRUCT", SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid.generate_uid())
    dataset.StructureSetROISequence = [
        item(ROINumber=number, ROIName=name) for number, name in enumerate(contours_by_name, 1)
    ]
    dataset.ROIContourSequence = [
        item(ReferencedROINumber=number, ContourSequence=contours)
        for number, contours in enumerate(contours_by_name.values(), 1)
    ]
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_slicer(path, layers, segments, affine=AFFINE):
    """`segments` holds the name, layer and value of each."""
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [SimpleITK.GetImageFromArray(layer.T.astype(np.uint8)) for layer in layers]
    image = SimpleITK.Compose(images) if len(images) > 1 else images[0]
    lps, spacing = np.diag([-1, -1, 1, 1]) @ affine, nib.affines.voxel_sizes(affine)
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    for number, fields in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    SimpleITK.WriteImage(image, path, True)
    return path
