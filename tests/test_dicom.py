import copy
import json
import shutil
from functools import partial

import gdcm
import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_series import PATIENT_ID, as_multi_frame, make_series, save_series
from helpers import cli, dice, python, refusal, voxels
from skimage.draw import polygon

from pancreaseg import InputError
from pancreaseg.io.jobs import find_jobs
from pancreaseg.io.read import read_volume

LPS = np.diag([-1, -1, 1, 1])


@pytest.fixture
def series(phantom):
    return make_series(phantom[0])


@pytest.fixture
def is_the_phantom(phantom):
    def check(path, series=None):
        scan = read_volume(path, series)
        image = nib.as_closest_canonical(nib.Nifti1Image(scan.voxels, scan.affine))
        np.testing.assert_allclose(image.affine, phantom[0].affine, atol=1e-3)
        return np.array_equal(voxels(image), voxels(phantom[0]))

    return check


# Supine, rows flipped, feet first, prone, sagittal, coronal.
@pytest.mark.parametrize("axes", ["LPS", "LAS", "RPI", "RAS", "PIL", "LIP"])
def test_any_patient_position_with_a_rescale_per_slice(phantom, is_the_phantom, tmp_path, axes):
    assert is_the_phantom(save_series(make_series(phantom[0], axes, slopes=(1, 0.5, 0.25)), tmp_path))


def test_any_packaging(series, is_the_phantom, tmp_path):
    flat = save_series(series, tmp_path / "flat", suffix="")
    save_series(series[:20], tmp_path / "nested/a")
    save_series(series[19:], tmp_path / "nested/b/c")
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "nested")
    multi_frame = save_series([as_multi_frame(series)], tmp_path / "enhanced")
    for path in (
        flat,
        next(flat.iterdir()),
        tmp_path / "nested",
        tmp_path / "packed.zip",
        multi_frame,
        next(multi_frame.iterdir()),
    ):
        assert is_the_phantom(path)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
def test_compressed_pixels(series, is_the_phantom, tmp_path, syntax):
    for path in list(save_series(series, tmp_path).iterdir()):
        reader, change = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer = gdcm.PixmapWriter()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetPixmap(change.GetOutput())
        assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed and is_the_phantom(tmp_path)


def with_frames(series, syntax, encode):
    for dataset in series:
        frame = bytes(encode(dataset.pixel_array))
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, pydicom.encaps.encapsulate([frame])
        dataset["PixelData"].VR = "OB"
    return series


def test_lossy_12_bit_jpeg(series, tmp_path):
    exact = read_volume(save_series(series, tmp_path / "exact")).voxels
    encode = partial(imagecodecs.jpeg8_encode, level=99, bitspersample=12)
    lossy = read_volume(save_series(with_frames(series, pydicom.uid.JPEGExtended12Bit, encode), tmp_path / "lossy"))
    assert 0 < np.abs(lossy.voxels - exact).mean() < 2


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("codec", ["jpeg8", "jpegls"])
def test_compressed_values_below_zero(series, is_the_phantom, tmp_path, codec, bits):
    for dataset in series:
        dataset.set_pixel_data(dataset.pixel_array.astype(np.int16) - 1100, "MONOCHROME2", bits)
        dataset.RescaleIntercept = 0
    syntax, encode = {
        "jpeg8": (pydicom.uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=bits)),
        "jpegls": (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    }[codec]
    kept = 2**bits - 1 if codec == "jpeg8" else 2**16 - 1  # this JPEG-LS encoder always writes 16 bits
    assert is_the_phantom(save_series(with_frames(series, syntax, lambda a: encode(a.view("u2") & kept)), tmp_path))


PRECISION_ENCODERS = {
    pydicom.uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True),
    pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    pydicom.uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
}


@pytest.mark.parametrize("pixel_representation", [0, 1])
@pytest.mark.parametrize(("precision", "bits_stored"), [(16, 12), (13, 12), (12, 16)])
@pytest.mark.parametrize("syntax", PRECISION_ENCODERS)
def test_read_volume_matches_itk_where_precision_is_not_bits_stored(
    tmp_path, syntax, precision, bits_stored, pixel_representation
):
    stored = np.tile(np.array([0, 100, 2047, 2048, 3096, 4095], np.int16)[:, None, None], (6, 32, 2))
    series = make_series(nib.Nifti1Image(stored - 1100, LPS.astype(float)))
    with_frames(series, syntax, partial(PRECISION_ENCODERS[syntax], bitspersample=precision))
    for dataset in series:
        dataset.BitsStored = bits_stored
        dataset.HighBit = bits_stored - 1
        dataset.PixelRepresentation = pixel_representation
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(next(save_series(series, tmp_path).iterdir())))
    np.testing.assert_array_equal(read_volume(tmp_path).voxels[:, :, :1], expected.T)


def test_read_volume_names_an_unsupported_transfer_syntax(series, tmp_path):
    with pytest.raises(InputError, match="transfer syntax MPEG2"):
        read_volume(save_series(with_frames(series[:2], pydicom.uid.MPEG2MPML, np.ndarray.tobytes), tmp_path))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=16)),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
    ],
)
def test_half_a_compressed_frame_is_refused(series, tmp_path, syntax, encode):
    with_frames(series[1:], syntax, encode)
    with_frames(series[:1], syntax, lambda pixels: (frame := encode(pixels))[: len(frame) // 2])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_volume(save_series(series, tmp_path))


def test_what_is_not_the_series_is_passed_over(series, is_the_phantom, tmp_path):
    others = [copy.deepcopy(series[0]) for _ in range(4)]
    others[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    for other, kind in zip(
        others[1:], ("SecondaryCaptureImageStorage", "RTStructureSetStorage", "MediaStorageDirectoryStorage")
    ):
        other.SOPClassUID = getattr(pydicom.uid, kind)
    del others[1].ImagePositionPatient
    for other in others:
        other.SOPInstanceUID = pydicom.uid.generate_uid()
    (tmp_path / "README.txt").write_text("not DICOM")
    assert is_the_phantom(save_series(series + others, tmp_path))


def test_several_series_each_get_a_result_or_are_listed(series, phantom, is_the_phantom, model, tmp_path):
    study = save_series(series + make_series(phantom[0].slicer[:, :, 20:40], number=7), tmp_path / "study")
    with pytest.raises(InputError, match=r"7 \(20 slices\).*--series"):
        read_volume(study)
    assert is_the_phantom(study, "3")
    cli("segment", study, "--output", tmp_path / "all", "--model", model)
    cli("segment", study, "--output", tmp_path / "one", "--model", model, "--series", 7)
    assert [nib.load(tmp_path / f"all/study_series{n}.nii.gz").shape[2] for n in (3, 7)] == [56, 20]
    assert [path.name for path in (tmp_path / "one").glob("*.gz")] == ["study_series7.nii.gz"]


def test_a_folder_of_patients_is_a_batch(phantom, model, tmp_path):
    for name in ("ann", "bob"):
        save_series(make_series(phantom[0]), tmp_path / "in" / name / "ct")
    cli("segment", tmp_path / "in", "--output", tmp_path / "out", "--model", model)
    assert sorted(path.name for path in (tmp_path / "out").glob("*.gz")) == ["ann_ct.nii.gz", "bob_ct.nii.gz"]


def test_every_slice_as_an_argument_is_one_job_and_linked_folders_are_followed(series, tmp_path):
    folder = save_series(series, tmp_path / "ct")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/linked").symlink_to(folder)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    for inputs in (sorted(folder.iterdir()), tmp_path / "in"):
        assert [len(job.files) for job in find_jobs(inputs, tmp_path / "out")] == [56]


def test_gantry_tilt_is_kept_as_shear(phantom, segmenter, tmp_path):
    affine = phantom[0].affine.copy()
    affine[1, 2] = 0.8
    folder = save_series(make_series(nib.Nifti1Image(voxels(phantom[0]), affine)), tmp_path / "tilted")
    mask = nib.as_closest_canonical(nib.load(segmenter.segment(folder).save(tmp_path / "out")))
    np.testing.assert_allclose(mask.affine, affine, atol=1e-3)
    assert dice(voxels(mask), voxels(phantom[1])) > 0.9


@pytest.mark.parametrize("cause", ["missing", "truncated", "one 2D image"])
def test_a_broken_series_is_refused(series, tmp_path, cause):
    if cause == "missing":
        del series[30]
    path = next(save_series(series[: 1 if "2D" in cause else None], tmp_path).iterdir())
    if cause == "truncated":
        path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=cause):
        read_volume(tmp_path)


def read_with_gdcm(path):
    """A DICOM file as nested dictionaries of bytes, by keyword. Neither pydicom nor highdicom parses it."""

    def walk(dataset):
        content, elements = {}, gdcm.PythonDataSet(dataset)
        elements.Start()
        while not elements.IsAtEnd():
            element = elements.GetCurrent()
            elements.Next()
            keyword = pydicom.datadict.keyword_for_tag(element.GetTag().GetElementTag())
            if keyword.endswith("Sequence"):
                items = element.GetValueAsSQ()
                content[keyword] = [
                    walk(items.GetItem(n + 1).GetNestedDataSet()) for n in range(items.GetNumberOfItems())
                ]
            elif element.GetByteValue():
                content[keyword] = element.GetByteValue().GetBuffer().encode("utf-8", "surrogateescape")
        return content

    reader = gdcm.Reader()
    reader.SetFileName(str(path))
    assert reader.Read()
    return walk(reader.GetFile().GetDataSet())


def numbers(value):
    return np.array(value.decode().split("\\"), float)


def text(value):
    return value.decode().strip("\0 ")


@pytest.mark.parametrize("layout", ["LPS", "LAS", "RAI", "multi-frame"])
def test_seg_and_rtstruct_read_back_in_the_right_place(phantom, reference, model, tmp_path, layout):
    series = make_series(phantom[0], layout if len(layout) == 3 else "LPS")
    stored = series if len(layout) == 3 else [as_multi_frame(series)]
    cli(
        "segment",
        save_series(stored, tmp_path / "ct"),
        "--output",
        tmp_path / "out",
        "--model",
        model,
        "--dicom-seg",
        "--rtstruct",
    )
    to_index, instances = np.linalg.inv(LPS @ reference.affine), {dataset.SOPInstanceUID for dataset in stored}

    seg, painted = read_with_gdcm(tmp_path / "out/ct_seg.dcm"), np.zeros_like(reference.mask)
    groups, shared = seg["PerFrameFunctionalGroupsSequence"], seg["SharedFunctionalGroupsSequence"][0]
    shape = (len(groups), series[0].Rows, series[0].Columns)
    frames = np.unpackbits(np.frombuffer(seg["PixelData"], np.uint8), bitorder="little")[: np.prod(shape)].reshape(
        shape
    )
    cosines = numbers(shared["PlaneOrientationSequence"][0]["ImageOrientationPatient"]).reshape(2, 3)[::-1]
    steps = cosines * numbers(shared["PixelMeasuresSequence"][0]["PixelSpacing"])[:, None]
    for frame, group in zip(frames, groups):
        points = numbers(group["PlanePositionSequence"][0]["ImagePositionPatient"]) + np.argwhere(frame) @ steps
        painted[tuple(nib.affines.apply_affine(to_index, points).round().astype(int).T)] = 1
        assert (
            text(group["DerivationImageSequence"][0]["SourceImageSequence"][0]["ReferencedSOPInstanceUID"]) in instances
        )
    segment = seg["SegmentSequence"][0]
    assert text(segment["SegmentedPropertyTypeCodeSequence"][0]["CodeValue"]) == "15776009"
    assert text(segment["SegmentAlgorithmType"]) == "AUTOMATIC" and dice(painted, reference.mask) >= 0.999

    structures, outlined = read_with_gdcm(tmp_path / "out/ct_rtstruct.dcm"), np.zeros_like(reference.mask)
    for contour in structures["ROIContourSequence"][0]["ContourSequence"]:
        i, j, k = nib.affines.apply_affine(to_index, numbers(contour["ContourData"]).reshape(-1, 3)).T
        outlined[(*polygon(i, j), round(k[0]))] ^= 1
        assert text(contour["ContourImageSequence"][0]["ReferencedSOPInstanceUID"]) in instances
    assert (
        text(structures["RTROIObservationsSequence"][0]["RTROIIdentificationCodeSequence"][0]["CodeValue"])
        == "15776009"
    )
    assert text(structures["StructureSetROISequence"][0]["ROIGenerationAlgorithm"]) == "AUTOMATIC"
    assert text(structures["PatientID"]) == PATIENT_ID and (outlined == painted).all()


def test_outputs_do_not_depend_on_the_patient_identity(phantom, model, tmp_path):
    """Text in a PNG or a gzip file cannot be found by searching its bytes, so two patients' outputs are compared."""
    series = make_series(phantom[0].slicer[:, :, 20:40])
    for directory, name, patient_id in (("first", "Secret^Ann", "SECRET-1"), ("second", "Private^Bob", "PRIVATE-2")):
        for dataset in series:
            dataset.update({"PatientName": name, "PatientID": patient_id})
        scan_directory = save_series(series, tmp_path / directory / "ct")
        cli(
            "segment", scan_directory, "--output", tmp_path / directory / "out", "--model", model, "--preview", "--mesh"
        )
    for name in ("ct.png", "ct.nii.gz", "ct.stl"):
        assert (tmp_path / "first/out" / name).read_bytes() == (tmp_path / "second/out" / name).read_bytes()
    for name in ("ct.json", "summary.csv"):
        assert b"secret" not in (tmp_path / "first/out" / name).read_bytes().lower()


def test_an_empty_result_is_still_valid_dicom(phantom, model, tmp_path):
    folder = save_series(make_series(phantom[0].slicer[:, :, 46:]), tmp_path / "chest")
    cli("segment", folder, "--output", tmp_path / "out", "--model", model, "--dicom-seg", "--rtstruct")
    assert not pydicom.dcmread(tmp_path / "out/chest_seg.dcm").pixel_array.any()
    assert "nothing_found" in json.loads((tmp_path / "out/chest.json").read_text())["flags"]


def test_a_malformed_name_is_not_printed(series, model, tmp_path):
    for dataset in series:
        dataset.PatientName = "Secret Without Carets"
    options = ["--output", tmp_path / "out", "--model", model, "--dicom-seg", "--rtstruct"]
    done = python("-m", "pancreaseg", "segment", save_series(series, tmp_path / "ct"), *options)
    assert "secret" not in (done.stdout + done.stderr).lower()


def test_dicom_output_needs_dicom_input(scan_path, model, tmp_path, capsys):
    assert "needs DICOM input" in refusal(
        capsys, "segment", scan_path, "--output", tmp_path, "--model", model, "--dicom-seg"
    )
    assert not list(tmp_path.iterdir())
