"""Rendered scans as training cases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pancreaseg import ranks
from pancreaseg.data.dataset import Dataset
from pancreaseg.data.rendering.body import prepare_body
from pancreaseg.data.rendering.renderer import Renderer
from pancreaseg.plan import Plan
from pancreaseg.training.cache import CachedCase, GridLabel, cache_key, stamps, store, store_image
from pancreaseg.training.shape_training import whole_glands
from pancreaseg.training.sharing import shared_out


def rendered_cases(dataset: Dataset, plan: Plan, count: int, seed: int, folder: Path) -> Sequence[CachedCase]:
    """Scans of the dataset's anatomy, round the glands of its patients. Each depends on the seed and its number."""
    if not dataset.anatomy or not count:
        return []
    bodies = [folder / f"{cache_key(entry, stamps(entry.label))}.body.npy" for entry in dataset.anatomy]
    donors = [(case.patient, stamps(case.label)) for case in (*dataset.masks, *dataset.training)]
    key = cache_key([body.name for body in bodies], donors, plan.spacing_mm, plan.window_hu, seed)
    shared_out(lambda pair: prepare_body(*pair), list(zip(dataset.anatomy, bodies)), "preparing anatomy")

    indexes = [folder / f"{key}-{number}.json" for number in range(count)]
    if all(ranks.gather([index.exists() for index in indexes])):
        return list(map(CachedCase.load, indexes))
    renderer = Renderer.build(bodies, list(whole_glands(dataset).values()))

    def rendered(number: int) -> CachedCase:
        if (index := indexes[number]).exists():
            return CachedCase.load(index)
        scan, labels = renderer.render([seed, number], plan.spacing_mm)
        image = store_image(index, np.clip(scan.voxels, *plan.window_hu))
        label = GridLabel.of(labels, scan.affine, scan.voxels.shape)
        return store(index, image, label, scan.spacing_mm.tolist(), f"rendered {number}", "rendered")

    return shared_out(rendered, range(count), "rendering")
