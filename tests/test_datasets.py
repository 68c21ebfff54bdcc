import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from dicom_series import make_series, save_series
from label_files import AFFINE, SHAPE, ct, save, save_slicer, stripes

from pancreaseg import InputError
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.digest import dataset_digest, digest_v1
from pancreaseg.data.fingerprint import examine_all, fingerprint, kind_of
from pancreaseg.data.folds import make_folds, tuning_patients
from pancreaseg.data.vocabulary import meanings_of


@pytest.fixture
def entry(tmp_path):
    """Writes a scan, with a label of these values if there are any, and gives its entry."""
    seeds = iter(range(100))

    def write(name, *values, **fields):
        save(tmp_path / f"data/images/{name}.nii", ct(next(seeds)))
        if values:
            fields.setdefault("label", f"labels/{name}.nii")
            save(tmp_path / "data" / fields["label"], stripes(*values))
        return {"image": f"images/{name}.nii", **fields}

    return write


@pytest.fixture
def dataset(tmp_path):
    def read(**content):
        (tmp_path / "data/dataset.json").write_text(json.dumps(content))
        return read_dataset(tmp_path / "data")

    return read


def blocks(case):
    return {name: mask.sum() / 96 for name, mask in case.read_labels().masks.items()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, {"pancreas": 2, "lesion": 1}),
        (["pancreas", "PDAC"], {"pancreas": 2, "lesion": 1}),
        (["Pancreas", "tumor", "duct"], {"pancreas": 3, "lesion": 1, "duct": 1}),
        (["liver", "liver tumor", "pancreas", "pancreatic cyst"], {"pancreas": 2, "lesion": 1, "liver": 2}),
        (["pancreas_head", "PancreasTail", "common bile duct"], {"pancreas": 2}),
        (["pancreas", "colon", "small_bowel", "arota"], {"pancreas": 1, "bowel": 2, "arteries": 1}),
    ],
)
def test_values_mean_what_their_names_say(entry, dataset, names, expected):
    labels = names and {str(value): name for value, name in enumerate(["background", *names])}
    found = dataset(labels=labels, training=[entry("a", *range(1, len(names or "12") + 1))])
    assert blocks(found.training[0]) == expected


def test_the_names_of_public_collections_are_known():
    expected = {
        "veins": "inferior_vena_cava portal_vein_and_splenic_vein postcava IVC superior_mesenteric_vein Veins",
        "arteries": "aorta celiac_trunk superior_mesenteric_artery iliac_artery_left pancreaticoduodenal_artery",
        "kidneys": "kidney_left kidney_cyst_right rkid Kidney_L",
        "spine": "vertebrae_L1 vertebrae_T12 sacrum",
        "other": "pulmonary_artery iliac_vena_left spinal_cord gall_bladder prostate/uterus rib_left_10 Pancreas_PTV",
        None: "head body tail pancreatitis Stomach_duo GTV",
    }
    expected = {name: structure for structure, names in expected.items() for name in names.split()}
    assert meanings_of(expected, {}) == expected


@pytest.mark.parametrize("names", [["liver", "cancer"], ["pancreas", "liver", "tumor"], ["pancreas", "blob"]])
def test_a_name_that_is_not_known_stops_and_can_be_mapped(entry, dataset, capsys, names):
    content = {"labels": {name: value for value, name in enumerate(names, 1)}, "training": [entry("a", 1, len(names))]}
    with pytest.raises(InputError, match=f"'{names[-1]}'.*\"meanings\""):
        dataset(**content)
    examine_all(dataset(**content, meanings={names[0]: "pancreas", names[-1]: "lesion"}))
    assert f"pancreas: 1 '{names[0]}'\n  lesion: {len(names)} '{names[-1]}'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"pancreas": 1}),
        ({"labels": {"1": "pancreas"}}, {"pancreas": 1}),
        ({"labels": {"1": "pancreas", "2": "tumor"}}, {"pancreas": 1, "lesion": 0}),
        ({"structures": ["pancreas", "lesion"]}, {"pancreas": 1, "lesion": 0}),
        ({"labels": {"1": "pancreas"}, "structures": ["pancreas", "lesion"]}, {"pancreas": 1, "lesion": 0}),
    ],
)
def test_binary_mask_annotates_lesions_only_if_its_entry_says_so(entry, dataset, fields, expected):
    assert blocks(dataset(training=[entry("a", 1, **fields)]).training[0]) == expected


def test_entry_cannot_assert_the_absence_of_an_organ(entry, dataset):
    with pytest.raises(InputError, match=r"structures must list one or more of: pancreas, lesion$"):
        dataset(training=[entry("a", 1, labels={"1": "pancreas"}, structures=["pancreas", "liver"])])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("arota postcava left_kidney right_kidney liver", {"arteries", "veins"}),
        ("aorta IVC portal_vein_and_splenic_vein lkid rkid", {"arteries"}),
        ("aorta iliac_artery_left superior_vena_cava portal_vein", {"veins"}),
        ("celiac_trunk SMA colon vertebrae_L1 sacrum", {"arteries", "bowel", "spine"}),
        ("Kidney_L kidney_cyst_right small_bowel sigmoid_colon", {"kidneys", "bowel"}),
        ("arteries Veins kidney bowel spine", set()),
        ("small_bowel colon " + " ".join(f"vertebrae_{kind}{n}" for kind in "TL" for n in range(1, 13)), set()),
    ],
)
def test_structure_is_incomplete_unless_all_its_parts_are_named(entry, dataset, names, expected):
    labels = dict(enumerate(["background", "pancreas", *names.split()]))
    assert dataset(labels=labels, training=[entry("a", 1)]).training[0].read_labels().incomplete == expected


def test_incomplete_structure_keeps_its_labelled_voxels(tmp_path):
    save(tmp_path / "images/a.nii", ct(0))
    save_slicer(tmp_path / "labels/a.seg.nrrd", [stripes(1, 2, 2)], [("pancreas", 0, 1), ("aorta", 0, 2)])
    labels = read_dataset(tmp_path).training[0].read_labels()
    assert labels.incomplete == {"arteries"}
    assert np.array_equal(labels.masks["arteries"], stripes(0, 1, 1))


def test_regions_and_the_ignore_label(entry, dataset):
    labels = {"background": 0, "whole pancreas": [1, 2], "tumour": [2], "ignore": 3}
    case = dataset(labels=labels, training=[entry("a", 1, 2, 3)]).training[0]
    assert blocks(case) == {"pancreas": 2, "lesion": 1}
    assert np.array_equal(case.read_labels().ignored, stripes(0, 0, 1))


def test_each_case_may_label_only_some_structures(entry, dataset):
    lesion_only = entry("f", 1)
    lesion_only["lesion"] = lesion_only.pop("label")
    found = dataset(
        labels={"pancreas": 1, "lesion": 2, "duct": 3},
        training=[
            entry("a", 1, 2, structures=["pancreas"]),
            entry("b", 1, 2, labels={"1": "duodenum", "2": "pancreas"}),
            entry("c", 5, labels={"stomach": 5}),
            entry("d", 1),
        ],
        validation=[entry("e", 1, 3)],
        lesion_only=[lesion_only],
        unlabelled=[entry("g")],
    )
    assert [blocks(case) for case in found.training] == [
        {"pancreas": 2},
        {"pancreas": 1, "duodenum": 1},
        {"pancreas": 1, "lesion": 0, "duct": 0},
    ]
    assert [blocks(case) for case in found.unlabelled] == [{"stomach": 1}, {"lesion": 1}, {}]
    facts = fingerprint(examine_all(found))
    assert facts["structures"] == ["pancreas", "lesion", "duodenum", "stomach"]
    assert sorted(patient for fold in make_folds(facts["cases"]) for patient in fold) == ["a", "b", "d"]


def test_a_scan_with_no_pancreas_is_a_case_that_sways_nothing(entry, dataset, tmp_path):
    glands = [entry(f"g{n}", 1, 1, 1) for n in range(6)]
    chests = [entry(f"c{n}") for n in range(8)]
    for seed, chest in enumerate(chests):
        save(tmp_path / "data" / chest["image"], ct(200 + seed), np.diag([9.0, 9, 9, 1]))
    found = dataset(training=[*glands, entry("empty", 0, no_pancreas=True)], no_pancreas=chests)
    for case in found.training[6:8]:
        assert blocks(case) == {"pancreas": 0, "lesion": 0, "duct": 0}
        assert case.read_gland().voxels.shape == SHAPE and kind_of(case.read_gland().voxels) == "no_pancreas"
    facts, plain = (fingerprint(examine_all(some)) for some in (found, dataset(training=glands)))
    assert tuning_patients(facts.pop("cases"), 0.5) == tuning_patients(plain.pop("cases"), 0.5) != []
    assert facts == plain
    with pytest.raises(InputError, match=r"case g0: .*marks one"):
        examine_all(dataset(training=[glands[0] | {"no_pancreas": True}, glands[1]]))


def test_anatomy_is_checked_and_stays_out_of_the_fingerprint(entry, dataset, tmp_path):
    lists = {"training": [entry("a", 1)], "validation": [entry("b", 1)]}
    save(tmp_path / "data/map.nii", stripes(1, 2))
    (tmp_path / "data/names.json").write_text('{"1": "liver", "2": "rib_left_1"}')
    good = {"label": "map.nii", "labels": "names.json"}
    found = dataset(**lists, anatomy=[good])
    assert [(a.patient, a.names) for a in found.anatomy] == [("map", {1: "liver", 2: "rib_left_1"})]
    assert fingerprint(examine_all(found)) == fingerprint(examine_all(dataset(**lists)))
    assert dataset(**lists, anatomy=[good | {"patient": "b"}]).anatomy == ()
    slips = {"not exist": {"label": "gone.nii"}, "no labels": {"labels": None}, "no name": {"labels": {"liver": 1}}}
    for cause, slip in (slips | {"lables": {"lables": "names.json"}}).items():
        with pytest.raises(InputError, match=cause):
            examine_all(dataset(**lists, anatomy=[good | slip]))


@pytest.mark.parametrize(
    "names", [("arterial/p1", "venous/p1"), ("p1/arterial", "p1/ct"), ("p1_arterial", "p1_portal_venous")]
)
def test_two_phases_are_one_patient(entry, dataset, names):
    first, second = (entry(name, 1) for name in names)
    with pytest.raises(InputError, match="patient p1 is in both"):
        dataset(training=[first], validation=[second])
    assert dataset(training=[first], validation=[second | {"patient": "another"}]).validation
    assert dataset(training=[entry("p2/ct", 1)], validation=[second]).validation


def test_another_channel_of_a_held_out_scan_is_not_learnt_from(entry, dataset):
    held, others = entry("c0_0000", 1, label="labels/c0.nii"), [entry("c0_0001"), entry("scan_0001")]
    found = dataset(training=[entry("scan_0000", 1)], validation=[held], unlabelled=others)
    assert [case.name for case in found.unlabelled] == ["scan_0001"]
    with pytest.raises(InputError, match="patient c0 is in both"):
        dataset(training=[others[0] | {"label": "labels/c0.nii"}], validation=[held])


def test_the_names_in_a_slicer_file_come_before_the_usual_values(tmp_path, capsys):
    save(tmp_path / "images/a.nii", ct(0))
    save_slicer(tmp_path / "labels/a.seg.nrrd", [stripes(1, 1, 2)], [("liver", 0, 1), ("pancreas", 0, 2)])
    found = read_dataset(tmp_path)
    assert blocks(found.training[0]) == {"pancreas": 1, "liver": 2}
    examine_all(found)
    assert "pancreas: 2 'pancreas'\n  liver: 1 'liver'" in capsys.readouterr().out


def test_dicom_folders_and_zips_are_images(tmp_path):
    for seed, name in enumerate("ab"):
        save_series(make_series(nib.Nifti1Image(ct(seed), AFFINE)), tmp_path / name / "series")
        save(tmp_path / f"labels/{name}.nii.gz", stripes(1))
    shutil.make_archive(tmp_path / "images/a", "zip", tmp_path / "a")
    (tmp_path / "b").rename(tmp_path / "images/b")
    (tmp_path / "images/notes").mkdir()
    (tmp_path / "images/c.7z").touch()
    found = read_dataset(tmp_path)
    assert [case.name for case in found.training] == ["a", "b"]
    assert [line.split(":")[0] for line in found.left_out] == ["c.7z", "notes"]
    for seed, case in enumerate(found.training):
        inside = case.read_image().voxels[case.read_gland().voxels]
        assert sorted(inside) == sorted(ct(seed)[stripes(1) > 0])


def test_totalsegmentator_as_downloaded(tmp_path, capsys):
    for seed, gland in enumerate([1, 0, 1, 1]):
        save(tmp_path / f"s000{seed}/ct.nii.gz", ct(seed))
        for name, mask in {"pancreas": stripes(gland), "colon": stripes(0, 1), "brain": stripes(0, 0, 1)}.items():
            save(tmp_path / f"s000{seed}/segmentations/{name}.nii.gz", mask)
    rows = [f"s000{n};50;{split}" for n, split in enumerate(["train", "train", "val", "test"])]
    (tmp_path / "meta.csv").write_text("\n".join(["image_id;age;split", *rows]), encoding="utf-8-sig")
    found = read_dataset(tmp_path)
    assert blocks(found.training[0]) == {"pancreas": 1, "bowel": 1}
    assert [(facts.patient, facts.kind) for facts in examine_all(found)] == [
        ("s0000", "whole"),
        ("s0001", "no_pancreas"),
    ]
    assert [case.name for case in found.validation] == ["s0002"] and "Left out: s0003" in capsys.readouterr().out


def test_amos_leaves_out_its_mri_and_val_is_a_validation_list(entry, dataset):
    lists = {
        "training": [entry("amos_0001", 1), entry("amos_0507", 1)],
        "val": [entry("amos_0008", 1), entry("amos_0544", 1)],
    }
    found = dataset(**lists)
    assert [[case.name for case in cases] for cases in (found.training, found.validation)] == [
        ["amos_0001"],
        ["amos_0008"],
    ]
    assert found.left_out == ("amos_0507: MRI", "amos_0544: MRI")


@pytest.mark.parametrize(
    "content",
    [
        {"channel_names": {"0": "PET", "1": "CT"}},
        {"modality": {"0": "PET", "1": "CT"}, "training": [{"image": "./imagesTr/c.nii", "label": "./labelsTr/c.nii"}]},
    ],
)
def test_both_versions_of_nnunet_give_their_ct_channel(tmp_path, dataset, content):
    for name, array in {"imagesTr/c_0000": stripes(9), "imagesTr/c_0001": ct(0), "labelsTr/c": stripes(1)}.items():
        save(tmp_path / f"data/{name}.nii", array)
    found = dataset(**content)
    assert [(case.name, case.image.name) for case in found.cases] == [("c", "c_0001.nii")] and len(found.left_out) == 1


def test_the_digest_follows_content_and_meaning_but_not_place(entry, dataset, tmp_path):
    content = {"labels": {"pancreas": 1, "duct": 2}, "training": [entry("ct", 1, 2)], "unlabelled": [entry("b")]}
    first = dataset(**content)
    digests = [dataset_digest(first)]
    assert dataset_digest(read_dataset(shutil.copytree(tmp_path / "data", tmp_path / "copy"))) == digests[0]
    renamed = dataset(**content | {"labels": {"pancreas": 1, "cyst": 2}})
    assert repr(renamed.training[0]) != repr(first.training[0]) == repr(dataset(**content).training[0])
    digests += [dataset_digest(renamed), dataset_digest(dataset(**content | {"unlabelled": []}))]
    for name, array in (("images/b", ct(50)), ("labels/ct", stripes(2, 1))):
        save(tmp_path / f"data/{name}.nii", array)
        digests.append(dataset_digest(first))
    assert len(set(digests)) == 5


def test_the_digest_of_format_1_is_the_one_that_0_2_0_stored(tmp_path):
    """The digests are 0.2.0's own, of these files. It read the names, the values and the channels in another way."""
    for name in ("arterial/p1", "venous/p1", "imagesTr/c0_0000", "imagesTr/c0_0001", "labelsTr/c0", "v"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.nii").write_text(name)
    training = [{"image": f"{phase}/p1.nii", "label": "labelsTr/c0.nii"} for phase in ("arterial", "venous")]
    lists = {
        "training": training,
        "validation": [{"image": "imagesTr/c0_0000.nii", "label": "labelsTr/c0.nii", "clipped_to_hu": [0, 255]}],
        "masks": [{"label": "v.nii", "patient": 7}],
        "unlabelled": ["imagesTr/c0_0001.nii"],
    }
    found = []
    for content in ({"labels": {"background": 0, "pancreas": 1, "PDAC": 2}, **lists}, {}):
        (tmp_path / "dataset.json").write_text(json.dumps(content))
        found.append(digest_v1(read_dataset(tmp_path)))
    assert found == ["14adedf3fd8285c9224c", "56df8986bbc54ea7e423"]
