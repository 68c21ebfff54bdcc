"""Which DICOM slices belong together, on small volumes whose voxels say where they are and whose."""

import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_series import as_multi_frame, make_series
from pydicom import uid

from pancreaseg import InputError
from pancreaseg.io.dicom.write import write_rtstruct, write_seg
from pancreaseg.io.jobs import find_jobs
from pancreaseg.io.read import read_volume

STEP_MM = 2.5


def volume(base=0, count=16, start_mm=0.0, step_mm=STEP_MM):
    """In LPS order. Each voxel is `base` and four times its height in mm."""
    heights = start_mm + step_mm * np.arange(count)
    affine = nib.affines.from_matvec(np.diag([-2, -2, step_mm]), [0, 0, start_mm])
    return nib.Nifti1Image(np.broadcast_to(np.rint(base + 4 * heights), (8, 6, count)).astype(np.int16), affine)


def images(base=0, count=16, start_mm=0.0, step_mm=STEP_MM, first=1, **tags):
    """Every call gives the same study and series UIDs, as some exporters do."""
    made = make_series(volume(base, count, start_mm, step_mm))
    for number, image in enumerate(made, first):
        same = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"), "2.25.1")
        values = {**same, "InstanceNumber": number, **tags}
        image.update({key: value(number) if callable(value) else value for key, value in values.items()})
    return made


def save(found, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for image in found:
        image.save_as(folder / f"{len(list(folder.iterdir())):03}.dcm", enforce_file_format=True)
    return folder


def stacks(inputs, series=None):
    """By name: the base and the number of planes of each scan. No scan may mix two bases."""
    found = {}
    for job in find_jobs(inputs, "out", series):
        scan = read_volume(job.path, job.series, job.files)
        bases = scan.voxels - 4 * (scan.affine[2, 3] + scan.affine[2, 2] * np.arange(scan.voxels.shape[2]))
        assert np.ptp(bases) < 2
        found[job.name] = (round(bases.mean() / 100) * 100, scan.voxels.shape[2])
    return found


def own_uid(number):
    return f"2.25.{number + 10}"


def coronal(count=1):
    return images(900, 2, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])[:count]


def in_two_files():
    whole = images()
    return [as_multi_frame(whole[:7]), as_multi_frame(whole[7:])]


ONE_STACK = {
    "blank UIDs": lambda: images(SeriesInstanceUID="", StudyInstanceUID=""),
    "UIDs of its own for each image": lambda: images(SeriesInstanceUID=own_uid, StudyInstanceUID=own_uid),
    "one UID for every image": lambda: images(SOPInstanceUID="2.25.2"),
    "an acquisition for each slice": lambda: images(AcquisitionNumber=lambda n: n),
    "an acquisition for each turn": lambda: images(AcquisitionNumber=lambda n: n // 4),
    "acquisitions that share a slice": lambda: (
        images(0, 9, AcquisitionNumber=1) + images(0, 8, 20, AcquisitionNumber=2)
    ),
    "a tag that comes and goes": lambda: images(KVP=lambda n: 120 + n % 3 // 2),
    "a key image in another plane": lambda: coronal() + images(),
    "marked copies of two slices": lambda: images(900, 2, 10, ImageType=["DERIVED", "SECONDARY"]) + images(),
    "exported twice, with new UIDs": lambda: images() + images(first=17),
    "bolus tracking": lambda: images() + [images(100 * n, 2, SeriesNumber=9)[0] for n in range(1, 10)],
    "cosines that jitter": lambda: images(ImageOrientationPatient=lambda n: [1, n % 3 * 1e-6, 0, 0, 1, 0]),
    "Secondary Capture": lambda: images(SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT"),
    "Enhanced CT in two files": in_two_files,
    "a replaced SOPClassUID": lambda: images(SOPClassUID="2.25.99"),
    "a default rescale tag on some slices only": lambda: images(RescaleSlope=lambda n: 1 if n % 2 else None),
}


@pytest.mark.parametrize("kind", ONE_STACK)
def test_one_stack(tmp_path, kind):
    folder = save(ONE_STACK[kind](), tmp_path / "ct")
    assert stacks(folder) == {"ct": (0, 16)} and list(stacks(sorted(folder.iterdir())).values()) == [(0, 16)]


TWO_STACKS = {
    "acquisitions": {"AcquisitionNumber": 2},
    "acquisitions half a slice apart": {"AcquisitionNumber": 2, "start_mm": STEP_MM / 2},
    "distant acquisitions": {"AcquisitionNumber": 2, "start_mm": 200, "first": 17},
    "times": {"AcquisitionTime": "101500"},
    "kernels": {"ConvolutionKernel": "B70"},
    "instance numbers alone": {"first": 17, "start_mm": -5},
    "patients": {"PatientID": "other"},
    "studies": {"StudyInstanceUID": "2.25.2"},
    "pixel sizes": {"PixelSpacing": [1, 1]},
}


@pytest.mark.parametrize("kind", TWO_STACKS)
def test_two_stacks_under_one_uid(tmp_path, kind):
    found = stacks(save(images() + images(500, 20, **TWO_STACKS[kind]), tmp_path / "ct"))
    assert found.keys() == {"ct_series3-1", "ct_series3-2"} and set(found.values()) == {(0, 16), (500, 20)}


@pytest.mark.parametrize("start_mm", [0, 40])
def test_folders_with_the_same_uids_and_ids_are_two_patients(tmp_path, start_mm):
    save(images(SOPInstanceUID=own_uid), tmp_path / "p1")
    save(images(500, 20, start_mm, SOPInstanceUID=own_uid), tmp_path / "p2")
    assert stacks(tmp_path) == {"p1": (0, 16), "p2": (500, 20)}
    assert read_volume(tmp_path, "p2").voxels.shape[2] == 20


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_each_phase_of_an_archive_is_a_job_that_series_can_pick(tmp_path, packing):
    save([image for n in (1, 2, 3) for image in images(100 * n, AcquisitionNumber=n)], tmp_path / "files")
    archive = shutil.make_archive(tmp_path / "study", packing, tmp_path / "files")
    assert stacks(archive) == {f"study_series3-{n}": (100 * n, 16) for n in (1, 2, 3)}
    assert stacks(archive, "3-2") == {"study_series3-2": (200, 16)}
    assert len({job.stamp for job in find_jobs(archive, "out")}) == 3
    with pytest.raises(InputError, match=r"3-1 \(16 slices\), 3-2 .*--series"):
        read_volume(archive)


def test_rounded_positions_and_thick_slices_beyond_thin_ones(tmp_path):
    rounded = images(0, 31, step_mm=0.625)
    for image in rounded:
        image.ImagePositionPatient = [f"{mm:.1f}" for mm in image.ImagePositionPatient]
    save(rounded, tmp_path / "rounded")
    save(images(0, 4, -20, 5, SliceThickness=5) + images(first=5, SliceThickness=2.5), tmp_path / "below")
    save(images(SliceThickness=2.5) + images(0, 2, 41.25, 5, first=17, SliceThickness=5), tmp_path / "above")
    assert stacks(tmp_path) == {"rounded": (0, 31), "below": (0, 24), "above": (0, 19)}


def without(found, *indices):
    return [image for index, image in enumerate(found) if index not in indices]


REFUSED = {
    "a gap of 5 mm after slice 7": lambda: without(images(SliceThickness=5, AcquisitionNumber=lambda n: n // 4), 7),
    "a gap of 5 mm after slice 1 ": lambda: without(images(), 1),
    "4 gaps": lambda: without(images(SliceThickness=2.5), 8, 10, 12, 14),
    "a gap of 42.5 mm": lambda: without(images(0, 48, AcquisitionNumber=lambda n: (n - 1) // 16), *range(16, 32)),
    "a gap of 5 mm after slice 5": lambda: without(images(), 5) + images(0, 20, 42.5, 5, first=17),
    "16 positions have several different slices": lambda: images() + images(500),
    "shift sideways": lambda: images(ImagePositionPatient=lambda n: [9 * (n > 8), 0, n]),
    "no valid ImagePositionPatient": lambda: images(ImagePositionPatient=None),
    "not parallel": lambda: images(
        ImageOrientationPatient=lambda n: [1, 0, 0, 0, f"{np.cos(n):.4f}", f"{np.sin(n):.4f}"]
    ),
    "4 of 16 slices have no valid RescaleIntercept": lambda: images(
        RescaleIntercept=lambda n: -1100 if n > 4 else None
    ),
    "1 of 16 slices have no valid RescaleSlope": lambda: images(RescaleSlope=lambda n: 2 if n > 1 else None),
    "RescaleType Z_EFF": lambda: images(RescaleType="Z_EFF"),
    "ImageType IODINE": lambda: images(ImageType=["DERIVED", "SECONDARY", "AXIAL", "IODINE"]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_one_refusal_names_the_cause(tmp_path, cause):
    (job,) = find_jobs(save(REFUSED[cause](), tmp_path), "out")
    with pytest.raises(InputError, match=cause):
        read_volume(job.path, job.series, job.files)


def test_a_scan_that_is_not_ct_is_named(tmp_path, capsys):
    save(images(SOPClassUID=uid.MRImageStorage, Modality="MR"), tmp_path / "mr")
    with pytest.raises(InputError, match="no CT found, only 16 DICOM images of modality MR"):
        stacks(tmp_path)
    save(images(), tmp_path / "ct")
    assert stacks(tmp_path).keys() == {"ct"} and f"MR in {tmp_path / 'mr'}" in capsys.readouterr().err


@pytest.mark.parametrize(("padding", "bits", "signed"), [(4095, 12, 0), (63536, 16, 0), (63536, 12, 0), (63536, 16, 1)])
def test_padding_is_not_tissue_and_metal_is_not_padding(tmp_path, padding, bits, signed):
    found = images(BitsStored=bits, HighBit=bits - 1, PixelRepresentation=signed)
    for image in found:
        stored = np.frombuffer(image.PixelData, np.uint16).reshape(6, 8).copy()
        stored[:, :2] = stored[:, -1] = stored[3, 4] = padding
        image.PixelData = stored.tobytes()
        image.add_new("PixelPaddingValue", "US", padding)
    hu = read_volume(save(found, tmp_path)).voxels
    assert hu[[0, 1, -1]].max() <= -1000 and (hu[2] == volume().dataobj[2]).all() and (signed or hu[4, 3].min() > 900)


def written(folder):
    """The scan, a mask on planes 1 to 6, and its SEG and RTSTRUCT as read back."""
    scan = read_volume(folder)
    mask = np.zeros(scan.voxels.shape, np.uint8)
    mask[2:5, 1:4, 1:7] = 1
    write_seg(folder.parent / "seg.dcm", scan, mask)
    write_rtstruct(folder.parent / "rt.dcm", scan, mask)
    return pydicom.dcmread(folder.parent / "seg.dcm"), pydicom.dcmread(folder.parent / "rt.dcm")


def height_of(reference, found):
    (image,) = [image for image in found if image.SOPInstanceUID == reference.ReferencedSOPInstanceUID]
    if "ReferencedFrameNumber" in reference:
        image = image.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1].PlanePositionSequence[0]
    return image.ImagePositionPatient[2]


@pytest.mark.parametrize("kind", ["cosines that jitter", "Enhanced CT in two files", "Secondary Capture", "thick"])
def test_dicom_outputs_lie_on_the_images_that_they_refer_to(tmp_path, kind):
    found = ONE_STACK[kind]() if kind != "thick" else images(0, 4, 0, 5) + images(0, 8, 20, first=5)
    seg, structures = written(save(found, tmp_path / "ct"))
    heights = []
    for frame in seg.PerFrameFunctionalGroupsSequence:
        heights.append(frame.PlanePositionSequence[0].ImagePositionPatient[2])
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        assert abs(height_of(source, found) - heights[-1]) == (0 if source.SpatialLocationsPreserved == "YES" else 2.5)
    assert sorted(heights) == [2.5, 5, 7.5, 10, 12.5, 15] and seg.pixel_array.sum() == 54
    listed = [image.ReferencedSOPInstanceUID for image in seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence]
    assert sorted(listed) == sorted(image.SOPInstanceUID for image in found)
    contours = structures.ROIContourSequence[0].ContourSequence
    assert len(contours) == (3 if kind == "thick" else 6)
    assert all({*c.ContourData[2::3]} == {height_of(c.ContourImageSequence[0], found)} for c in contours)


def test_sloppy_and_japanese_tags_give_valid_dicom_outputs(tmp_path):
    found, name = images(SpecificCharacterSet=["", "ISO 2022 IR 87"]), "Mokei^Taro=模型^太郎"
    sloppy = {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "10:15:30", "StudyDate": "2001.02.03"}
    for image in found:
        image.PatientName = name
        for keyword, value in sloppy.items():
            image.add(
                pydicom.DataElement(
                    keyword, pydicom.datadict.dictionary_VR(keyword), value, validation_mode=pydicom.config.IGNORE
                )
            )
    for output in written(save(found, tmp_path / "ct")):
        assert [output[keyword].value for keyword in sloppy] == ["", "", "101530", "20010203"]
        assert output.PatientName == name
