"""DICOM series made from a NIfTI volume."""

import copy

import nibabel as nib
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

PATIENT_NAME, PATIENT_ID = "Phantom^Secret", "SECRET-4711"


def item(**values):
    made = Dataset()
    made.update(values)
    return made


def make_series(image, axes="LPS", number=3, slopes=(1,)):
    """One dataset a slice. `axes` says where columns, rows and slices run."""
    image = image.as_reoriented(
        nib.orientations.ornt_transform(nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(axes))
    )
    affine, hu = np.diag([-1, -1, 1, 1]) @ image.affine, np.asanyarray(image.dataobj)
    spacing, shared = nib.affines.voxel_sizes(affine), [uid.generate_uid() for _ in range(3)]
    series = []
    for k in range(hu.shape[2]):
        slope = slopes[k % len(slopes)]
        dataset = item(
            SOPClassUID=uid.CTImageStorage,
            Modality="CT",
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
            PatientName=PATIENT_NAME,
            PatientID=PATIENT_ID,
            StudyInstanceUID=shared[0],
            SeriesInstanceUID=shared[1],
            FrameOfReferenceUID=shared[2],
            SeriesNumber=number,
            InstanceNumber=(7 * k) % hu.shape[2],
            SliceThickness="",
            ImagePositionPatient=[f"{mm:.4f}" for mm in (affine @ [0, 0, k, 1])[:3]],
            ImageOrientationPatient=[f"{c:.6f}" for c in (affine[:3, :2] / spacing[:2]).T.ravel()],
            PixelSpacing=[f"{spacing[1]:.5f}", f"{spacing[0]:.5f}"],
            RescaleSlope=slope,
            RescaleIntercept=-1100,
        )
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(np.rint((hu[:, :, k].T + 1100) / slope).astype(np.uint16).copy(), "MONOCHROME2", 16)
        series.append(dataset)
    return series


def save_series(series, folder, suffix=".dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in series:
        dataset.save_as(folder / f"{dataset.SOPInstanceUID[-12:]}{suffix}", enforce_file_format=True)
    return folder


def as_multi_frame(series):
    """The series as one Enhanced CT image, its frames stored in reverse."""
    frames, made = series[::-1], copy.deepcopy(series[0])
    made.SOPClassUID = uid.EnhancedCTImageStorage
    made.set_pixel_data(np.stack([frame.pixel_array for frame in frames]), "MONOCHROME2", 16)
    made.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=made.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=made.PixelSpacing, SliceThickness=3)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1100)],
        )
    ]
    made.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=frame.ImagePositionPatient)]) for frame in frames
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        delattr(made, keyword)
    return made
