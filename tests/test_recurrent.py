import numpy as np
import pytest
import torch
from helpers import dice, voxels

from pancreaseg import Segmenter
from pancreaseg.geometry import boxes
from pancreaseg.plan import RecurrentPlan
from pancreaseg.segment import handler
from pancreaseg.segment.components import gland_parts
from pancreaseg.segment.confidence import evidence
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.segment.sweep import sweep, update_order
from pancreaseg.training.tuning import choose_sweeps


def settings(**changes):
    return RecurrentPlan(crop_margin_mm=(1, 1, 1), **changes)


def network(channels):
    return (channels * torch.arange(1.0, channels.shape[1] + 1).view(-1, 1, 1)).sum(1, keepdim=True) - 2


@pytest.mark.parametrize("slices", [1, 2, 7])
@pytest.mark.parametrize("order", ["sequential", "red_black"])
def test_a_sweep_is_the_damped_update_slice_by_slice(order, slices):
    image, probability = torch.rand(2, slices, 4, 5, generator=torch.Generator().manual_seed(0))
    forward = list(range(slices)) if order == "sequential" else [*range(0, slices, 2), *range(1, slices, 2)]
    expected, last, proposal = probability.clone(), None, {}
    groups = (
        [[i] for i in forward]
        if order == "sequential"
        else [g for g in (forward[: -(-slices // 2)], forward[-(-slices // 2) :]) if g]
    )
    for group in groups + groups[::-1]:
        for i in group:
            if group != last:
                below, above = expected[max(i - 1, 0)], expected[min(i + 1, slices - 1)]
                proposal[i] = (below + 2 * image[i] + 3 * above - 2).sigmoid()
            expected[i] = (expected[i] + proposal[i]) / 2
        last = group
    sweep([probability], image, network, settings(order=order))
    torch.testing.assert_close(probability, expected)


@pytest.mark.parametrize("corner", [(0, 0), (40, 61), (90, 120)])
def test_a_sweep_looks_only_round_the_gland(corner):
    image, gland = torch.full((5, 100, 130), 0.5), torch.zeros(5, 100, 130)
    gland[:, corner[0] : corner[0] + 10, corner[1] : corner[1] + 10] = 1
    everywhere, near, seen = gland.clone(), gland.clone(), set()
    sweep([everywhere], image, lambda x: 20 * network(x), settings())
    sweep([near], image, lambda x: seen.add(x.shape[2:]) or 20 * network(x), settings(context_mm=20), pixel_mm=2)
    assert seen == {(32, 32)}
    torch.testing.assert_close(near, everywhere)


@pytest.mark.parametrize("depth", [1, 2])
def test_no_red_black_group_guides_itself(depth):
    groups = update_order(11, settings(depth=depth, bidirectional=False))
    assert sorted(torch.cat(groups).tolist()) == list(range(11))
    assert all(group.diff().min() > depth for group in groups)


def test_until_stops_after_the_named_stage(model, scan_path, reference, phantom):
    coarse, swept = (Segmenter(model, until=until).segment(scan_path) for until in ("coarse", "recurrent"))
    assert (coarse.report["sweeps"], list(coarse.outcome.trace.maps)) == (0, ["coarse"])
    assert swept.report["sweeps"] > 0 and not swept.report["shape"]["acted"]
    assert reference.report["shape"]["acted"]
    assert dice(swept.mask, voxels(phantom[1])) > 0.95 and (swept.mask != coarse.mask).any()


def test_a_sweep_updates_each_map_and_keeps_out_of_the_neighbours():
    logits = torch.tensor([[9.0, 9, 9], [9, -9, 9], [-9, -9, 9]]).view(1, 3, 1, 3)  # gland, lesion and a neighbour
    gland, lesion = torch.zeros(2, 1, 1, 3)
    sweep([gland, lesion], torch.zeros(1, 1, 3), lambda channels: logits, settings())
    assert torch.cat([gland, lesion]).ravel().tolist() == pytest.approx([0.75, 0.75, 0, 0.75, 0, 0], abs=1e-3)


@pytest.fixture
def located(segmenter, scan_path):
    """An inferer, and a state just before its sweeps."""

    def locate(**recurrent):
        pipeline = segmenter.pipeline
        inferer = make_pipeline(pipeline.network, pipeline.inferer.plan.changed({"recurrent": recurrent})).inferer
        return inferer, inferer.locate(pipeline.prepare({"image": scan_path})["image"], pipeline.network)

    return locate


@pytest.mark.parametrize(("kept", "sweeps"), [(1.0, 1), (0.9, 3)])
def test_sweeps_stop_on_agreement_or_at_the_limit(located, monkeypatch, kept, sweeps):
    def shrink(maps, *rest):
        inside = (maps[0] > 0.5).nonzero()
        maps[0][*inside[round(kept * len(inside)) :].T] = 0

    monkeypatch.setattr(handler, "sweep", shrink)
    inferer, state = located(sweeps=3, stop_dice=0.99)
    inferer.refine(state)
    assert state.findings.sweeps == sweeps


def test_the_crop_grows_when_the_mask_touches_its_side(located):
    inferer, state = located()
    tight = state.gland_box()
    state.set_gland(state.gland.probability[boxes.shifted(tight, -boxes.starts(state.box))])
    state.box = tight
    inferer.refine(state)
    assert (boxes.starts(state.box) < boxes.starts(tight)).all() and (boxes.stops(state.box) > boxes.stops(tight)).all()


def test_a_segmentation_is_picked_up_again_from_its_mask(segmenter, model, phantom, scan_path):
    truth = voxels(phantom[1])
    head = truth * (np.arange(len(truth)) > len(truth) // 2)[:, None, None]
    untouched = Segmenter(model, until="coarse").pipeline.resume(scan_path, head)["segmented"]
    assert dice(untouched.mask, head) > 0.99 and dice(head, truth) < 0.8
    result = segmenter.pipeline.resume(scan_path, truth)["segmented"]
    assert dice(result.mask, truth) > 0.95 and result.report["sweeps"] and result.report["shape"]["acted"]
    assert "nothing_found" in segmenter.pipeline.resume(scan_path, truth * 0)["result"]["flags"]


def test_a_stage_that_did_not_run_confirms_nothing(model, scan_path, reference):
    coarse_result = Segmenter(model, until="coarse").segment(scan_path)
    assert evidence(coarse_result.outcome)["agreement"] < evidence(reference.outcome)["agreement"]
    assert coarse_result.report["ranking_score"] < reference.report["ranking_score"]


def test_a_failed_shape_fit_gives_the_lowest_evidence(segmenter, scan_path, monkeypatch):
    monkeypatch.setattr("pancreaseg.shape.stage.propose", lambda *_: np.linalg.inv(np.zeros((2, 2))))
    assert evidence(segmenter.segment(scan_path).outcome)["shape_fit"] == 0


def test_a_parted_tail_is_kept_and_strays_are_not(plan):
    probability = np.zeros((60, 20, 60), np.float32)
    probability[5:15, 5:15, 5:15] = probability[5:12, 5:12, 25:35] = 1
    expected = probability > 0.5
    probability[50:58, 5:15, 5:15] = probability[8, 8, 45] = 1  # too far, and too small
    assert (gland_parts(probability, (3, 2, 2), plan.changed({"organ_extent_mm": (100, 100, 160)})) == expected).all()


def test_no_gain_on_slabs_buys_a_sweep_that_does_nothing_for_whole_scans():
    slabs = np.array([0.6, 0.7, 0.8, 0.801])
    assert choose_sweeps({"slab": slabs}) == 2
    assert choose_sweeps({"slab": slabs, "whole": np.array([0.79, 0.8, 0.79, 0.78])}) == 1
    assert choose_sweeps({"slab": slabs, "whole": np.array([0.79, 0.8, 0.801, 0.8])}) == 1
