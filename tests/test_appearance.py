import numpy as np
import pytest
import torch

from pancreaseg.training.augment import Mottle, RandomFilter
from pancreaseg.training.augment.batch import Batch, Draws
from pancreaseg.training.degrade import KINDS, LEVELS, degraded


def added_by(augmentation, hu, seed=0):
    draws = Draws(torch.Generator().manual_seed(seed), len(hu))
    augmentation(batch := Batch(hu, None, None, None, None, None, 2.8, draws))
    return batch.hu - hu


def test_a_random_filter_has_the_deviation_asked_for_and_mixes_no_samples():
    hu = 100 * torch.randn(6, 1, 24, 32, generator=torch.Generator().manual_seed(1))
    added = added_by(RandomFilter(1, [20, 20]), hu)
    assert added.std((1, 2, 3)) == pytest.approx([20] * 6, rel=0.05) and added.mean((1, 2, 3)).abs().max() < 0.01
    other = added_by(RandomFilter(1, [20, 20]), torch.cat([hu[:5], -hu[5:]]))
    assert torch.allclose(other[:5], added[:5], atol=1e-3) and not torch.allclose(other[5], added[5], atol=1)
    assert not added_by(RandomFilter(0, [20, 20]), hu).any()


def test_mottle_is_grainy_and_leaves_air_alone():
    hu = torch.full((4, 1, 64, 64), 40.0)
    hu[:, :, :16] = -150
    added = added_by(Mottle(1, [8], [10, 10]), hu)
    tissue = added[:, :, 16:]
    assert not added[:, :, :16].any() and 4 < tissue.std() < 10
    assert tissue.diff().std() < 0.4 * tissue.std()


@pytest.fixture
def body():
    hu = np.full((20, 40, 40), -1000, np.float32)
    hu[:, 4:36, 4:36], hu[5:15, 12:28, 12:28] = -90, 100
    return hu, hu == 100


@pytest.mark.parametrize("kind", KINDS)
def test_each_level_degrades_a_scan_more(body, kind):
    changes = [np.abs(degraded(*body, kind, level, np.random.default_rng(0)) - body[0]).mean() for level in LEVELS]
    assert (np.diff([0, *changes]) > 0).all()


def test_lost_fat_changes_only_fat_and_a_faded_part_only_some_gland(body):
    hu, gland = body
    lean, faded = (degraded(hu, gland, kind, 2, np.random.default_rng(0)) for kind in ("lost fat", "faded part"))
    assert np.array_equal(lean != hu, hu == -90)
    assert 0.2 < (faded[gland] < 30).mean() < 0.4 and np.allclose(faded[~gland], hu[~gland])
