import nibabel as nib
import numpy as np
import pytest
import trimesh
from helpers import dice, voxels
from scipy import ndimage, optimize, stats
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LogisticRegression

from pancreaseg.networks.model import load_model
from pancreaseg.regression import fit_softmax
from pancreaseg.segment import shape_step
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.shape import stage
from pancreaseg.shape.correspondence import Registration, fit_dice, gland_volume
from pancreaseg.shape.gmm import Gaussians, chan_vese_force
from pancreaseg.shape.kernel import KernelModel, without_corruption
from pancreaseg.shape.mesh import Topology, enclosed_volume, rasterise, surface_of
from pancreaseg.shape.model import ShapeModel
from pancreaseg.shape.pose import rigid_pose
from pancreaseg.shape.trim import Trim
from pancreaseg.training.shape_training import Trial
from pancreaseg.training.tuning import choose_strength


def family(random, count):
    """Curves of 60 landmarks that bend and stretch."""
    t, (bend, length, twist) = np.linspace(-1, 1, 60), random.normal(size=(3, count, 1))
    points = np.stack([(60 + 6 * length) * t, 20 * np.cos((1.5 + 0.3 * bend) * t), 5 * twist * t**2], 2)
    return (points + random.normal(0, 0.2, points.shape)).reshape(count, -1)


@pytest.mark.parametrize("seed", range(3))
def test_kernel_pca_agrees_with_scikit_learn(seed):
    shapes = family(np.random.default_rng(seed), 40)
    model = KernelModel.fit(shapes[:30], modes=5)
    assert model.width == pytest.approx(np.median(pdist(shapes[:30])))
    expected = KernelPCA(5, kernel="rbf", gamma=0.5 / model.width**2).fit(shapes[:30]).transform(shapes[30:])
    scores = model.scores(model.similarities(shapes[30:]))
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(0)), expected, atol=1e-8)


@pytest.mark.parametrize("anchor", [0, 0.05, 0.5])
def test_back_projection_is_the_numerical_minimum(anchor):
    shapes = family(np.random.default_rng(0), 26)
    model, shape = KernelModel.fit(shapes[:25]), shapes[25:]
    g, nearest = model.expansion(model.scores(model.similarities(shape)))[0], shapes[cdist(shape, shapes[:25]).argmin()]

    def energy(x):  # |Phi(x) - P Phi(C)|^2 + lambda |x - S_j|^2, less its constant terms
        kernel = np.exp(-((shapes[:25] - x) ** 2).sum(1) / (2 * model.width**2))
        return model.width**2 * -2 * g @ kernel + anchor * ((x - nearest) ** 2).sum()

    best = optimize.minimize(energy, nearest, method="L-BFGS-B", options={"ftol": 1e-15, "maxfun": 10**5}).x
    np.testing.assert_allclose(model.project(shape, anchor)[0], best, atol=0.02)


def test_the_robust_model_beats_the_plain_one_when_a_fifth_is_corrupted():
    random = np.random.default_rng(0)
    truth = family(random, 50)
    training = truth.copy()
    for shape in training[::5]:
        first = random.integers(45)
        shape.reshape(-1, 3)[first : first + 15] += random.normal(0, 20, 3)
    models = KernelModel.fit(training), KernelModel.fit(without_corruption(training))
    plain, robust = (np.abs(model.project(training) - truth).mean() for model in models)
    assert robust < 0.9 * plain


def test_gmm_posteriors_follow_equation_5():
    random = np.random.default_rng(0)
    inside, prior = random.random(500) > 0.5, random.uniform(0.02, 0.98, 500)
    hu = np.where(inside, random.normal(90, 20, 500), random.normal(-20, 70, 500))
    gland, other = (
        weight * stats.norm(*stats.norm.fit(hu[side])).pdf(hu)
        for weight, side in ((prior, inside), (1 - prior, ~inside))
    )
    np.testing.assert_allclose(Gaussians.fit(hu, inside).posterior(hu, prior), gland / (gland + other), atol=1e-9)
    np.testing.assert_allclose(chan_vese_force(np.array([0.2, 0.5, 0.8]), 0.8, 0.2), [-1, 0, 1], atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_rasterised_ellipsoid_is_the_ellipsoid(seed):
    random, sphere = np.random.default_rng(seed), trimesh.creation.icosphere(3)
    matrix, centre = (
        np.diag(random.uniform(6, 14, 3)) @ Rotation.random(random_state=seed).as_matrix(),
        random.uniform(5, 25, 3),
    )
    exact = np.linalg.norm((np.moveaxis(np.indices((30, 31, 32)), 0, -1) - centre) @ np.linalg.inv(matrix), axis=3) < 1
    assert dice(rasterise(sphere.vertices @ matrix + centre, sphere.faces, exact.shape) > 0.5, exact) > 0.985


def test_a_surface_faces_outward_and_holds_its_volume():
    ball = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) < 8
    vertices, faces = surface_of(ball.astype(np.float32), np.array([1.0, 2, 3]))
    assert enclosed_volume(vertices, faces) == pytest.approx(6 * ball.sum(), rel=0.03)
    assert ((Topology(faces).normals(vertices) * (vertices - vertices.mean(0))).sum(1) > 0).all()


def test_procrustes_recovers_a_pose_and_never_mirrors():
    points, turn = np.random.default_rng(0).normal(size=(30, 3)), Rotation.random(random_state=1).as_matrix()
    rotation, shift = rigid_pose(points, points @ turn + [1, 2, 3])
    np.testing.assert_allclose(np.vstack([rotation, shift]), np.vstack([turn, [1, 2, 3]]), atol=1e-9)
    assert np.linalg.det(rigid_pose(points, -points)[0]) == pytest.approx(1)


def test_the_regression_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    x = stats.zscore(random.normal(size=(300, 3)))
    y = (x + random.normal(size=x.shape)).argmax(1)
    weights = fit_softmax(np.c_[np.ones(300), x], np.eye(3)[y], ridge=1)
    np.testing.assert_allclose(
        stage.diagnose(weights, np.c_[np.ones(300), x]), LogisticRegression().fit(x, y).predict_proba(x), atol=2e-3
    )


@pytest.fixture(scope="module")
def shapes(model):
    return ShapeModel.from_buffers(load_model(model).shape)


@pytest.fixture(scope="module")
def gland(phantom):
    return gland_volume(voxels(phantom[1]), phantom[1].affine)


def test_the_template_registers_to_an_unseen_gland(shapes, gland):
    assert fit_dice(Registration(shapes.mean, shapes.faces)(gland), shapes.faces, gland) > 0.92


def test_a_cut_mask_gives_no_shape(phantom):
    assert gland_volume(voxels(phantom[1])[:, :, 28:], phantom[1].affine) is None


@pytest.mark.parametrize(("kind", "least"), [("none", 0.99), ("missing", 0.75), ("leak", 0.78)])
def test_damage_is_rescued_and_a_whole_gland_left_alone(shapes, gland, plan, kind, least):
    random = np.random.default_rng(0)
    trials = [Trial.make(shapes, gland, kind, plan.shape, random) for _ in range(6)]
    assert [trial.dice(shapes.gate, 0) for trial in trials] == pytest.approx(
        [1 if kind == "none" else 0.7] * 6, abs=0.01
    )
    assert np.mean([trial.dice(shapes.gate, 0.5) for trial in trials]) > least


def test_no_tail_is_added_where_the_image_shows_fat(shapes, gland, plan):
    mask, spacing = np.pad(gland > 0.5, 20), np.full(3, 2.0)
    resected = mask & (np.arange(mask.shape[2]) > mask.shape[2] * 0.45)
    probability, added = resected.astype(np.float32), []
    for tissue in (mask, resected):
        hu = ndimage.gaussian_filter(np.where(tissue, 90, -100).astype(np.float32), 0.4)
        proposal = stage.propose(shapes, hu, probability, spacing, plan.shape)
        added.append(((stage.correct(proposal, shapes.gate, hu, probability, 1) > 0.5) & ~resected).sum())
    assert added[0] > 0.4 * (mask & ~resected).sum() and added[1] < 0.1 * added[0]


def test_only_what_is_both_off_the_shape_and_like_gut_is_trimmed(shapes, gland, plan):
    trial = Trial.make(shapes, gland, "leak", plan.shape, np.random.default_rng(0))
    probability = trial.probability * 0.85

    def trimmed(gut_logit):
        gut = np.full(probability.shape, gut_logit, np.float32)
        return Trim().gut(trial.proposal, gut, probability, np.full(3, 2.0), 0.5) > 0.5

    assert dice(trimmed(-12), probability > 0.5) > 0.999
    assert dice(trimmed(-1), trial.truth) > dice(probability > 0.5, trial.truth) + 0.05


def test_a_small_map_is_not_taken_for_a_leak(shapes, gland, plan):
    def weight(voxel_mm):
        flat, spacing_mm = np.zeros(gland.shape, np.float32), np.full(3, voxel_mm)
        return Trim().leak_weight(stage.propose(shapes, flat, flat + gland, spacing_mm, plan.shape, True).size)

    typical_mm = (shapes.typical_mm3 / (gland > 0.5).sum()) ** (1 / 3)
    weights = [weight(typical_mm * share ** (1 / 3)) for share in (0.3, 0.6, 1, 2)]
    assert weights == pytest.approx([0, 0.5, 1, 1], abs=0.03)


@pytest.mark.parametrize(("graze_share", "acts"), [(0.0, False), (0.5, True)])
def test_the_stage_acts_on_a_gland_that_only_grazes_the_edge(segmenter, plan, phantom, reference, graze_share, acts):
    lowest = np.flatnonzero(reference.mask.any((0, 1)))[0]
    pipeline = make_pipeline(segmenter.pipeline.network, plan.changed({"shape": {"graze_share": graze_share}}))
    report = pipeline(phantom[0].slicer[:, :, lowest + 1 :])["result"]
    assert "cut_by_edge" in report["flags"] and report["shape"]["acted"] == acts


@pytest.mark.parametrize(
    ("gains", "expected_strength"),
    [
        ([[0, 0.01, 0.02, 0.03, 0.01]] * 4, 0.25),
        ([[0, -0.001, -0.001, -0.002, -0.01]] * 4, 0),
        ([[0, 0, 0, 0, 0.09], [0, 0, 0, 0, -0.02], [0, 0, 0, 0, -0.02]], 0),  # a mean gain within the noise
        ([[0, 0.01, 0.02, 0.03, 0.01]] * 2, 0),  # too few scans
    ],
)
def test_choose_strength_requires_a_gain_beyond_the_noise(gains, expected_strength):
    assert choose_strength(0.8 + np.array(gains)) == expected_strength


def test_the_stage_steps_aside_and_says_why(segmenter, phantom, plan, monkeypatch):
    def reason(pipeline, image):
        report = pipeline(image)["result"]
        assert not report["shape"]["acted"]
        return report["shape"]["reason"]

    pipeline = segmenter.pipeline
    assert "cuts" in reason(pipeline, phantom[0].slicer[:, :, 26:])
    assert "empty" in reason(pipeline, phantom[0].slicer[:, :, 46:])
    assert "far" in reason(make_pipeline(pipeline.network, plan.changed({"shape": {"min_overlap": 0.99}})), phantom[0])
    monkeypatch.setattr(shape_step.stage, "propose", lambda *_: np.linalg.inv(np.zeros((2, 2))))
    assert "failed" in reason(pipeline, phantom[0])
    assert dice(segmenter.segment(phantom[0]).mask, voxels(phantom[1])) > 0.9


def test_the_papers_result_is_the_fitted_surface(segmenter, plan, phantom):
    paper = plan.changed(
        {"recurrent": {"sweeps": 0}, "shape": {"replace_mask": True, "starts": 1, "anchor": 0.5, "projection": 1}}
    )
    result = make_pipeline(segmenter.pipeline.network, paper)(phantom[0])["segmented"]
    assert result.report["shape"]["changed_ml"] > 5 and dice(result.mask, voxels(phantom[1])) > 0.7


def test_the_mesh_lies_on_the_gland_in_lps(reference, tmp_path):
    reference.save(tmp_path, mesh=True)
    mesh = trimesh.load(tmp_path / "ct.stl")
    centre = nib.affines.apply_affine(reference.affine, np.argwhere(reference.mask).mean(0))
    assert mesh.is_watertight and b"SPACE=LPS" in (tmp_path / "ct.stl").read_bytes()[:80]
    assert mesh.volume / 1000 == pytest.approx(reference.report["volume_ml"], rel=0.04)
    np.testing.assert_allclose(mesh.center_mass, centre * [-1, -1, 1], atol=0.7)


def test_fat_is_trimmed_from_the_rim_and_left_inside():
    hu, probability = np.full((2, 40, 40), -100, np.float32), np.zeros((2, 40, 40), np.float32)
    hu[:, 8:32, 8:32], hu[:, 18:22, 18:22], probability[:, 6:34, 6:34] = 90, -100, 0.9
    hu[:, 8:14, 8:14] = 5  # a cyst at the surface
    expected = np.zeros(hu.shape, bool)
    expected[:, 8:32, 8:32] = True
    assert np.array_equal(Trim().fat(hu, probability, np.array([2.5, 1.4, 1.4]), 0.5) > 0.5, expected)
