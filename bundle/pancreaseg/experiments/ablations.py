"""PBR-UNet's ablations, on one fold."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from pancreaseg.data.fingerprint import kind_of
from pancreaseg.evaluation.metrics import dice_by_step
from pancreaseg.evaluation.summary import by_kind
from pancreaseg.files import read_json, write_json
from pancreaseg.networks.model import PancreasNet, initial_model
from pancreaseg.segment.pipeline import Pipeline, make_pipeline
from pancreaseg.training.run import Run
from pancreaseg.training.stages import Prepare, Render, with_model_labels, with_out_of_fold_guidance

SWEEPS, MOST_SWEEPS = 2, 5
BASELINE, SELF_TRAINED = "corrupted guidance", "with model labels"
# Variants that need a network 2 of their own. The second repeats the first from another seed: the noise.
RETRAINED: dict[str, dict[str, Any]] = {
    BASELINE: {},
    "the same, another seed": {},
    "true guidance": {"training": {"guidance": "exact"}},
    "out-of-fold guidance": {"training": {"guidance": "out_of_fold"}},
    "depth 2": {"recurrent": {"depth": 2}},
    "no pretraining": {"refiner": {"pretrained": False}},
    SELF_TRAINED: {},
}
# Variants of how the baseline's network 2 is run.
RERUN: dict[str, dict[str, Any]] = {
    "red-black order": {"order": "red_black"},
    "binary guidance": {"binary_guidance": True},
    "one direction": {"bidirectional": False},
}


def _applies(name: str, run: Run, has_unlabelled_cases: bool) -> bool:
    """The answer is the same in every fold."""
    if name == SELF_TRAINED:
        return has_unlabelled_cases
    return name != "no pretraining" or run.plan.refiner.pretrained


def _variants(run: Run, has_unlabelled_cases: bool) -> Iterator[tuple[str, Pipeline]]:
    """Each shares the fold's network 1, and trains network 2 once, on the fold's labelled cases unless it says so."""
    Prepare()(run)
    Render(0)(run)
    trained = run.saved_pipeline()
    sweeping = {"sweeps": SWEEPS, "order": "sequential", "bidirectional": True, "depth": 1, "binary_guidance": False}
    base = trained.inferer.plan.changed({"recurrent": sweeping, "training": {"guidance": "corrupted"}})
    models: dict[str, PancreasNet] = {}
    for number, (name, changes) in enumerate(RETRAINED.items()):
        if not _applies(name, run, has_unlabelled_cases):
            continue
        plan, data = base.changed(changes), run.real
        if name == SELF_TRAINED:
            data = with_model_labels(run, make_pipeline(models[BASELINE], base, "recurrent"), "ablation")
        if plan.training.guidance == "out_of_fold":
            data = with_out_of_fold_guidance(run, data)
        model = models[name] = initial_model(plan, run.seed + number).to(run.device)
        model.coarse = copy.deepcopy(trained.network.coarse)
        run.train(run.fit_of(f"ablation{number}-refiner", "refiner", data, model, plan))
        reruns = {name: {}} if name != BASELINE else {name: {"sweeps": MOST_SWEEPS}, **RERUN}
        for title, recurrent in reruns.items():
            yield title, make_pipeline(model, plan.changed({"recurrent": recurrent}), "recurrent")


def ablate(run: Run, has_unlabelled_cases: bool) -> list[dict[str, Any]]:
    """A row for each held-out case, with its Dice under each variant. Only what is not on file is measured.

    Args:
        run: One fold's finished run.
        has_unlabelled_cases: Whether any fold has unlabelled cases, so that all folds get the same variants.
    """
    path = run.folder / "ablations.json"
    cases = run.dataset.validation
    rows: list[dict[str, Any]] = read_json(path)["cases"] if path.exists() else [{"case": c.name} for c in cases]
    if any(name not in rows[0] and _applies(name, run, has_unlabelled_cases) for name in RETRAINED):
        pipelines = {name: pipeline for name, pipeline in _variants(run, has_unlabelled_cases) if name not in rows[0]}
        prepare = next(iter(pipelines.values())).prepare
        for case, row in zip(cases, rows, strict=True):
            gland, data = case.read_gland().voxels, prepare({"image": case.read_image()})
            row["kind"] = kind_of(gland)
            for name, pipeline in pipelines.items():
                scores = list(dice_by_step(pipeline.finish(data)["segmented"], gland).values())
                scores += scores[-1:] * MOST_SWEEPS
                row[name] = scores[SWEEPS]
                if name == BASELINE:
                    row |= {f"{count} sweeps": scores[count] for count in range(MOST_SWEEPS + 1)}
        write_json(path, {"format_version": 1, "cases": rows})
    return rows


def mean_by_kind(rows: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """For each variant, its mean Dice on each kind of case."""
    names = [name for name in rows[0] if name not in ("case", "kind")]
    groups = by_kind(rows).items()
    return {name: {kind: float(np.mean([row[name] for row in some])) for kind, some in groups} for name in names}
