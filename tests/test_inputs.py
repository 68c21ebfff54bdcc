"""Scans as people save them: the same mask, or a refusal that names the cause."""

import gzip
import itertools
import json
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from helpers import as_ras, cli, dice, python, refusal, voxels
from scipy.spatial.transform import Rotation

from pancreaseg import InputError
from pancreaseg.data.phantom import make_phantom
from pancreaseg.io.jobs import find_jobs
from pancreaseg.io.read import read_volume


@pytest.fixture
def hu(phantom):
    return voxels(phantom[0]).copy()


@pytest.fixture
def affine(phantom):
    return phantom[0].affine.copy()


@pytest.fixture
def same(segmenter, reference, tmp_path):
    def check(image, name="scan.nii", patch=None):
        """`patch` sets header fields behind nibabel's back."""
        path = tmp_path / name
        nib.save(image, path)
        if patch:
            rewrite_header(path, **patch)
        result = segmenter.segment(path)
        assert dice(as_ras(result.mask, result.affine), reference.mask) >= 0.99
        assert result.report["volume_ml"] == pytest.approx(reference.report["volume_ml"], rel=0.02)
        assert result.report["flags"] == []
        given, written = nib.load(path), nib.load(result.save(tmp_path / "out"))
        assert written.shape == given.shape[:3] and written.get_data_dtype() == np.uint8
        assert (voxels(written) == result.mask).all()
        for form in ("get_qform", "get_sform"):
            (before, code), (after, written_code) = (getattr(i.header, form)(coded=True) for i in (given, written))
            assert code == written_code and np.array_equal(before, after)

    return check


def rewrite_header(path, **fields):
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for key, value in fields.items():
        header[key] = value
    path.write_bytes(header.binaryblock + content[348:])


def test_all_48_layouts(segmenter, phantom, reference):
    for order, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        image = phantom[0].as_reoriented(np.column_stack([order, flips]))
        result = segmenter.segment(nib.Nifti1Image(np.asfortranarray(image.dataobj), image.affine))
        assert result.mask.shape == image.shape and np.array_equal(result.affine, image.affine)
        assert dice(as_ras(result.mask, image.affine), reference.mask) >= 0.999


def test_oblique_rounded_and_sheared_affines(same, hu, affine):
    turn = Rotation.from_euler("xyz", [4, -3, 7], degrees=True).as_matrix().round(3)
    affine[:3, :3] = (turn + np.diag([0.02, 0.03], 1)) @ affine[:3, :3]
    same(nib.Nifti1Image(hu, affine))


@pytest.mark.parametrize("form", ["qform only", "sform only", "disagree", "pixdim", "metres"])
def test_the_standards_precedence(same, hu, affine, form):
    image = nib.Nifti1Image(hu, np.diag([1e-3] * 3 + [1]) @ affine if form == "metres" else affine)
    if form in ("qform only", "disagree"):
        image.set_qform(affine @ np.diag([1, -1, 1, 1]) if form == "disagree" else affine, 1)
    patches = {
        "qform only": {"sform_code": 0, "srow_x": 0},
        "pixdim": {"pixdim": [1, 9, 9, 9, 1, 1, 1, 1]},
        "metres": {"xyzt_units": 1},
    }
    same(image, patch=patches.get(form))


@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<f4", "<f8", ">i2", ">f4"])
def test_data_types_and_scaling(same, hu, affine, dtype):
    header = nib.Nifti1Header(endianness=dtype[0])
    header.set_data_dtype(dtype)
    same(nib.Nifti1Image(((hu + 1100) * 2).astype(dtype), affine, header), patch={"scl_slope": 0.5, "scl_inter": -1100})


def test_containers(same, hu, affine):
    same(nib.Nifti1Image(hu[..., None], affine), "four.nii.gz")
    same(nib.Nifti2Image(hu, affine), "two.nii.gz")
    same(nib.Nifti1Image(hu, affine), "LOUD.NII.GZ")
    same(nib.Nifti1Pair(hu, affine), "pair.hdr")


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_nrrd_and_metaimage(segmenter, scan_path, reference, tmp_path, suffix):
    path = tmp_path / f"scan{suffix}"
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(SimpleITK.ReadImage(scan_path), "PIR"), path)
    mask = nib.as_closest_canonical(nib.load(segmenter.segment(path).save(tmp_path / "out")))
    np.testing.assert_allclose(mask.affine, reference.affine, atol=1e-4)
    assert dice(voxels(mask), reference.mask) >= 0.999
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError):
        segmenter.segment(path)


@pytest.mark.parametrize("padding", [-2048, -3024, -32768, np.nan])
def test_padding_and_metal(same, hu, affine, padding):
    hu = hu.astype(np.float32 if np.isnan(padding) else np.int16)
    hu[hu < -950] = padding
    hu[80:84, 34:38, 20:30] = 30000
    same(nib.Nifti1Image(hu, affine))


def test_awkward_names_and_clutter(model, scan_path, tmp_path):
    names = ["001", "1e5", "Zoë’s scan v1.2", "case_0000", "=SUM(A1)", "$(@x)"]  # noqa: RUF001
    (tmp_path / "$in").mkdir()
    for name in names:
        shutil.copy(scan_path, tmp_path / f"$in/{name}.nii.gz")
    for clutter in ("._001.nii.gz", ".DS_Store", "notes.txt"):
        (tmp_path / "$in" / clutter).write_text("clutter")
    cli("segment", tmp_path / "$in", "--output", tmp_path / "@out", "--model", model)
    assert {path.name for path in (tmp_path / "@out").glob("*.gz")} == {f"{name}.nii.gz" for name in names}
    assert "\n'=SUM(A1),done" in (tmp_path / "@out/summary.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("slice_mm", [0.5, 5.0])
def test_thin_and_thick_slices(segmenter, slice_mm):
    image, label = make_phantom(100, (2.0, 2.0, slice_mm))
    assert dice(segmenter.segment(image).mask, voxels(label)) > 0.9


def test_a_whole_body_scan_takes_under_three_times_its_size(model, tmp_path):
    image, label = make_phantom(100, (330 / 512, 260 / 512, 3.0))
    abdomen, header = np.asfortranarray(voxels(image).repeat(3, 2)), image.header.copy()
    header.set_data_shape((512, 512, 2000))
    header.set_sform(image.affine @ np.diag([1, 1, 1 / 3, 1]))
    with (tmp_path / "body.nii").open("wb") as file:
        header.write_to(file)
        for k in range(2000):
            file.write(abdomen[:, :, np.clip(k - 1200, 0, abdomen.shape[2] - 1)].tobytes("F"))
    code = (
        "import resource, sys; from pancreaseg import Segmenter; segmenter = Segmenter(sys.argv[1]);"
        "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024; before = peak();"
        "segmenter.segment(sys.argv[2] + '/body.nii').save(sys.argv[2] + '/out'); print(peak() - before)"
    )
    growth = int(python("-c", code, model, tmp_path).stdout)
    (tmp_path / "body.nii").unlink()
    assert growth < 3 * 512 * 512 * 2000 * 2
    true_ml = voxels(label).sum() * np.linalg.det(label.affine) / 1000
    assert json.loads((tmp_path / "out/body.json").read_text())["volume_ml"] == pytest.approx(true_ml, rel=0.15)


@pytest.mark.parametrize("part", [slice(26, None), slice(27, 30)])
def test_a_cut_gland_gets_a_mask_and_a_flag(segmenter, phantom, part):
    result = segmenter.segment(phantom[0].slicer[:, :, part])
    assert "cut_by_edge" in result.report["flags"] and dice(result.mask, voxels(phantom[1])[:, :, part]) > 0.85


def test_no_pancreas_in_view_gives_an_empty_mask(segmenter, phantom, tmp_path):
    result = segmenter.segment(phantom[0].slicer[:, :, 46:])
    assert not voxels(result.save(tmp_path, preview=True, mesh=True, probability=True)).any()
    assert "nothing_found" in result.report["flags"] and result.report["volume_ml"] == result.report["confidence"] == 0


NOT_HU = {
    "0-255": lambda hu: np.interp(hu, (-160, 240), (0, 255)).astype(np.uint8),
    "0-1": lambda hu: (hu - hu.min()) / np.ptp(hu),
    "z-scored": lambda hu: (hu - hu.mean()) / hu.std(),
    "offset": lambda hu: hu + 1024,
    "offset and padded": lambda hu: np.where(hu < -950, -2000, hu + 1024).astype(np.int16),
    "offset down": lambda hu: hu - 1024,
    "MRI": lambda hu: np.where(hu < -500, 4, np.abs(hu) * 4 + 200).astype(np.int16),
    "blank": lambda hu: hu * 0,
}


@pytest.mark.parametrize("kind", NOT_HU)
def test_values_that_are_not_hu_are_refused_with_their_range(segmenter, hu, affine, kind):
    with pytest.raises(InputError, match=r"Hounsfield units \(values from \S+ to \S+\)"):
        segmenter.segment(nib.Nifti1Image(NOT_HU[kind](hu), affine))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2)])
def test_a_header_that_the_anatomy_contradicts_is_flagged(segmenter, hu, affine, axes):
    flags = segmenter.segment(nib.Nifti1Image(np.flip(hu, axes), affine)).report["flags"]
    assert {"suspect_orientation", "nothing_found", "low_confidence"} & set(flags)


BAD_HEADERS = {
    "no orientation": {"sform_code": 0, "qform_code": 0, "dim": [3, 165, 130, 3, 1, 1, 1, 1]},
    "spacing is zero": {"sform_code": 0, "qform_code": 1, "pixdim": [1, 2, 2, 0, 1, 1, 1, 1]},
    "singular": {"srow_x": [2, 2, 0, 0], "srow_y": [2, 2, 0, 0]},
    "fit no patient": {"xyzt_units": 1},
    "4D": {"dim": [4, 165, 130, 28, 2, 1, 1, 1]},
    "2D image (": {"dim": [2, 165, 130, 1, 1, 1, 1, 1]},
    "2D image;": {"dim": [3, 165, 130, 1, 1, 1, 1, 1]},
    "RGB": {"datatype": 128, "bitpix": 24},
    "over the limit": {"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]},
    "truncated": {"dim": [3, 165, 130, 57, 1, 1, 1, 1]},
}


@pytest.mark.parametrize("cause", BAD_HEADERS)
def test_a_bad_header_is_refused_in_one_line(model, phantom, tmp_path, capsys, cause):
    path = tmp_path / "bad.nii"
    nib.save(phantom[0], path)
    rewrite_header(path, **BAD_HEADERS[cause])
    message = refusal(capsys, "segment", path, "--output", tmp_path / "out", "--model", model)
    assert cause in message and "bad.nii" in message and not (tmp_path / "out").exists()


@pytest.mark.parametrize("damage", ["cut", "flipped", "text", "empty", "gzipped text"])
def test_a_damaged_file_is_refused(segmenter, scan_path, tmp_path, damage):
    content = scan_path.read_bytes()
    flipped = content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]
    damaged = {
        "cut": content[:50000],
        "flipped": flipped,
        "text": b"text",
        "empty": b"",
        "gzipped text": gzip.compress(b"text"),
    }
    (tmp_path / "bad.nii.gz").write_bytes(damaged[damage])
    with pytest.raises(InputError, match=r"bad.nii.gz: (truncated or damaged|not a NIfTI)"):
        segmenter.segment(tmp_path / "bad.nii.gz")


def test_limits_are_refused_under_a_cap_on_memory_and_time(phantom, tmp_path):
    nib.save(phantom[0], tmp_path / "huge.nii")
    rewrite_header(tmp_path / "huge.nii", **BAD_HEADERS["over the limit"])
    (tmp_path / "huge.mhd").write_text(
        "ObjectType = Image\nNDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = huge.nii\n"
    )
    code = (
        "import resource, sys, zipfile, pytest, pancreaseg.io.itk, pancreaseg.io.dicom.series\n"
        "import pancreaseg.io.read as io\n"
        "with zipfile.ZipFile('huge.zip', 'w') as z: z.writestr('a', ''); z.filelist[0].file_size = 9 * 2**30\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**31,) * 2); resource.setrlimit(resource.RLIMIT_CPU, (15, 15))\n"
        "for name in sys.argv[1:]: print(pytest.raises(io.InputError, io.read_volume, name).value)"
    )
    assert python("-c", code, "huge.nii", "huge.mhd", "huge.zip", cwd=tmp_path).stdout.count("over the limit") == 3


def test_no_header_text_reaches_the_outputs(segmenter, hu, affine, tmp_path):
    image = nib.Nifti1Image(hu, affine)
    image.header["descrip"] = image.header["db_name"] = b"SECRET"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"SECRET"))
    mask = segmenter.segment(image).save(tmp_path)
    assert b"SECRET" not in gzip.decompress(mask.read_bytes()) + (tmp_path / "scan.json").read_bytes()


def test_each_scan_of_a_folder_is_read_once_or_refused_by_name(hu, affine, tmp_path):
    nib.save(nib.Nifti1Pair(hu, affine), tmp_path / "pair.img.gz")
    nib.save(nib.AnalyzeImage(hu, affine), tmp_path / "old.img")
    (tmp_path / "packed.7z").write_text("7z")
    old, packed, pair = find_jobs(tmp_path, tmp_path / "out")
    assert pair.name == "pair" and (read_volume(tmp_path / "pair.img.gz").voxels == hu).all()
    for job, cause in ((old, "Analyze header has no orientation"), (packed, "packed.7z: not a format")):
        with pytest.raises(InputError, match=cause):
            read_volume(job.path)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        (".nhdr", "left-posterior-superior", "scanner-xyz", "scanner-xyz"),
        (".nhdr", "left-posterior-superior", "3D-left-handed", "3D-left-handed"),
        (".mhd", "(TransformMatrix|AnatomicalOrientation).*\n", "", "no TransformMatrix"),
        (".mhd", "ElementSpacing.*\n", "", "no ElementSpacing"),
    ],
)
def test_a_space_that_is_not_the_patients_is_refused(tmp_path, suffix, old, new, cause):
    path = tmp_path / f"scan{suffix}"
    SimpleITK.WriteImage(SimpleITK.Image(4, 4, 4, SimpleITK.sitkInt16), path)
    path.write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(InputError, match=f"no orientation.*{cause}"):
        read_volume(path)


def test_a_bony_phantom_in_true_hu_is_not_blamed_on_windowing(segmenter, hu, affine):
    with pytest.raises(InputError, match="too little soft tissue"):
        segmenter.segment(nib.Nifti1Image(np.where(hu > 0, 600, hu).astype(np.int16), affine))
