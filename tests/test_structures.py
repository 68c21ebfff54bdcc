"""Learning several structures from labels that each speak of only some."""

import json

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import ROOT, cli, dice, tiny_preset, voxels
from label_files import save
from monai.losses import DiceCELoss

from pancreaseg import Segmenter
from pancreaseg.data.cases import Case
from pancreaseg.data.legend import Legend
from pancreaseg.data.phantom import VALUES, make_phantom
from pancreaseg.evaluation.cases import score_model
from pancreaseg.evaluation.structure_dice import StructureScore, score_structures
from pancreaseg.geometry.grid import to_input_grid
from pancreaseg.plan import Plan
from pancreaseg.structures import STRUCTURES
from pancreaseg.training.augment import Mirror
from pancreaseg.training.augment.batch import Batch, Draws
from pancreaseg.training.targets import IGNORED, UNKNOWN, PartialLabelLoss, targets

SPACING_MM = (4.0, 4.0, 6.0)
NAMES = ("pancreas", "lesion", "stomach", "liver")
LESION, U = "pancreatic lesion", UNKNOWN


def flags(*names):
    return torch.tensor([name in names for name in STRUCTURES]).view(1, -1, 1, 1)


# The voxels: background, gland, lesion, stomach, ignored. Each label marks only what it speaks of.
@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["pancreas"], [[0, 1, 1, 0, U], [U] * 5, [U, 0, 0, U, U], [U, 0, 0, U, U]]),
        (["lesion"], [[U, U, 1, U, U], [0, 0, 1, 0, U], [U, U, 0, U, U], [U, U, 0, U, U]]),
        (["stomach"], [[U, U, U, 0, U], [U] * 5, [0, 0, 0, 1, U], [U, U, U, 0, U]]),
        (NAMES, [[0, 1, 1, 0, U], [0, 0, 1, 0, U], [0, 0, 0, 1, U], [0, 0, 0, 0, U]]),
    ],
)
def test_what_a_label_tells_of_each_structure(known, expected):
    gland = torch.tensor([0.0, "pancreas" in known, bool({"pancreas", "lesion"} & set(known)), 0, 0])
    codes = [0, 0, *(STRUCTURES.index(name) * (name in known) for name in ("lesion", "stomach")), IGNORED]
    found = targets(gland.view(1, 1, 1, 5), torch.tensor(codes).byte().view(1, 1, 1, 5), flags(*known), NAMES)
    assert found[0, :, 0].tolist() == expected


def test_what_is_unknown_gives_no_loss_and_the_rest_gives_monais(plan):
    generator = torch.Generator().manual_seed(0)
    logits, target = torch.randn(3, 4, 9, 8, generator=generator), torch.rand(3, 4, 9, 8, generator=generator).round()
    expected = DiceCELoss(sigmoid=True, batch=True)(logits[:, :1], target[:, :1])
    torch.testing.assert_close(PartialLabelLoss(plan)(logits[:, :1], target[:, :1]), expected)
    target[0, 0], target[:, 2], target[1, 3, :4] = UNKNOWN, UNKNOWN, UNKNOWN
    PartialLabelLoss(plan.changed({"structures": NAMES}))(logits.requires_grad_(), target).backward()
    assert torch.equal(logits.grad == 0, target == UNKNOWN)


def test_a_mirrored_sample_teaches_only_the_organs_that_show_orientation():
    codes = torch.tensor([[STRUCTURES.index("liver"), 0], [0, STRUCTURES.index("stomach")]]).byte().repeat(2, 1, 1, 1)
    hu, known = codes.float(), torch.cat([flags(*STRUCTURES), flags("pancreas")])
    draws = Draws(torch.Generator().manual_seed(0), 2)
    batch = Batch(hu.clone(), torch.ones_like(hu), codes.clone(), known.clone(), hu[:, :0], hu[:, :0], 1.0, draws)
    Mirror(chance=1, structures=["liver"])(batch)
    assert not torch.equal(batch.hu[0], hu[0]) and torch.equal(batch.known[:1], flags("liver"))
    assert torch.equal(batch.codes[0] > 0, batch.hu[0] == STRUCTURES.index("liver")) and not batch.gland[0].any()
    assert torch.equal(batch.hu[1], hu[1]) and torch.equal(batch.known[1], known[1])


@pytest.fixture(scope="module")
def partly_labelled(tmp_path_factory):
    """No case labels more than one of gland, lesion and stomach, though every scan shows all three."""
    folder, entries = tmp_path_factory.mktemp("partly"), []
    for seed, name in enumerate(["pancreas", LESION, "stomach"] * 5):
        image, label = make_phantom(seed, SPACING_MM, lesion=True, organs=True)
        mask = np.isin(voxels(label), [VALUES[name], VALUES[LESION if name == "pancreas" else name]])
        nib.save(image, folder / f"ct{seed}.nii")
        nib.save(nib.Nifti1Image(mask.astype(np.uint8), label.affine), folder / f"label{seed}.nii")
        entries.append({"image": f"ct{seed}.nii", "label": f"label{seed}.nii", "labels": {"1": name}})
    (folder / "dataset.json").write_text(json.dumps({"training": entries}))
    network = {
        "widths": [12, 24, 32],
        "patch": [32, 48],
        "batch": 12,
        "steps": 250,
        "learning_rate": 0.02,
        "stem_stride": 1,
    }
    preset = tiny_preset(folder, coarse=network, refiner=network, coarse_factor=1)
    places = {"dataset_dir": str(folder), "output_dir": str(folder / "run"), "preset": str(preset)}
    monai.bundle.run(config_file=str(ROOT / "configs/train.yaml"), augmentations=[], **places)  # it learns sooner
    trained_plan = Plan.load(folder / "run")
    assert trained_plan.withheld_structures == ("lesion",)  # no held-out patient has one
    trained_plan.changed({"withheld_structures": []}).save(folder / "run")
    return folder / "run"


def scores(model):
    image, label = make_phantom(100, SPACING_MM, lesion=True, organs=True)
    result, truth = Segmenter(model).segment(image), voxels(label)
    stomach, (found, box) = (
        np.zeros(truth.shape),
        to_input_grid(*result.outcome.neighbours.map_of("stomach"), result.scan),
    )
    stomach[box] = found > 0.5
    return (
        dice(result.structures["pancreas"], np.isin(truth, [VALUES["pancreas"], VALUES[LESION]])),
        dice(result.structures["lesion"], truth == VALUES[LESION]),
        dice(stomach, truth == VALUES["stomach"]),
    )


def test_gland_lesion_and_a_neighbour_are_learnt_from_cases_that_each_label_one(partly_labelled):
    assert Plan.load(partly_labelled).structures == ("pancreas", "lesion", "stomach")

    assert min(scores(partly_labelled)) > 0.6


def test_fine_tuning_on_binary_masks_keeps_the_lesion_and_the_stomach(partly_labelled, tmp_path):
    """The scans show both structures. At this learning rate, a network that is not taught them forgets them."""
    for seed in range(50, 54):
        image, label = make_phantom(seed, SPACING_MM, lesion=True)
        save(tmp_path / f"data/images/{seed}.nii", voxels(image), image.affine)
        save(tmp_path / f"data/labels/{seed}.nii", (voxels(label) > 0).astype(np.uint8), label.affine)
    run_directory = tmp_path / "run"
    arguments = [tmp_path / "data", "--output", run_directory, "--init", partly_labelled]
    cli("plan", *arguments)
    schedule = {"learning_rate": 0.02, "steps": 60}
    Plan.load(run_directory).changed({"coarse": schedule, "refiner": schedule}).save(run_directory)
    cli("train", *arguments)
    _, lesion_dice, stomach_dice = scores(run_directory)
    assert lesion_dice > 0.35
    assert stomach_dice > 0.6


def test_score_structures_averages_each_patients_dice(partly_labelled, tmp_path):
    image, label = make_phantom(100, SPACING_MM, lesion=True, organs=True)
    image_path = save(tmp_path / "ct.nii", voxels(image), image.affine)
    label_path = save(tmp_path / "label.nii", voxels(label), label.affine)
    healthy_path = save(tmp_path / "healthy.nii", (voxels(label) == VALUES["pancreas"]).astype(np.uint8), label.affine)
    legend = Legend.from_names(((value, name) for name, value in VALUES.items()), {}, "phantom")
    labelled = Case("a", "ann", image_path, label_path, values=legend)
    healthy = Case("b", "bob", image_path, healthy_path, values=Legend().speaking_of(["pancreas", "lesion"]))
    unannotated = Case("c", "cy", image_path, healthy_path)
    pipeline = Segmenter(partly_labelled).pipeline
    _, lesion_dice, stomach_dice = scores(partly_labelled)
    assert score_structures(pipeline, [labelled, labelled, healthy, unannotated]) == {
        "lesion": StructureScore(pytest.approx(lesion_dice / 2), patient_count=2, positive_patient_count=1),
        "stomach": StructureScore(pytest.approx(stomach_dice), patient_count=1, positive_patient_count=1),
    }
    assert score_model(pipeline, labelled).row["stomach_dice"] == pytest.approx(stomach_dice)
