"""Settings chosen on the tuning patients, whom no stage has learnt from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats
from tqdm import tqdm

from pancreaseg.data.dataset import Case
from pancreaseg.data.fingerprint import kind_of
from pancreaseg.data.folds import MIN_TUNING_PATIENTS
from pancreaseg.evaluation.metrics import dice_by_step, final_dice
from pancreaseg.evaluation.structure_dice import score_structures
from pancreaseg.networks.model import PancreasNet
from pancreaseg.plan import Plan
from pancreaseg.segment.confidence import evidence, fit_confidence
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.training.degrade import KINDS, with_degraded_copies

MAX_SWEEPS = 5
SWEEP_GAIN = 0.003  # the Dice that further sweeps must add to be worth their time
MAX_CASES = 24
MIN_STRUCTURE_DICE = 0.45
STRENGTHS = (0.0, 0.05, 0.1, 0.25, 0.5)
GAIN_CONFIDENCE_LEVEL = 0.95  # one-sided


def choose_sweeps(dice_by_kind: Mapping[str, np.ndarray]) -> int:
    """The fewest that score about as well as any number. Whole scans decide: only they show growth past the ends."""
    means = dice_by_kind.get("whole", np.mean(list(dice_by_kind.values()), 0))
    return int(np.argmax(means >= means.max() - SWEEP_GAIN))


def tune_sweeps(model: PancreasNet, plan: Plan, cases: Sequence[Case]) -> tuple[int, list[float]]:
    """How many sweeps to run, and the mean Dice after 0, 1, 2... of them."""
    pipeline = make_pipeline(model, plan.changed({"recurrent": {"sweeps": MAX_SWEEPS}}), "recurrent")
    by_kind = defaultdict(list)
    for case in cases:
        gland = case.read_gland().voxels
        scores = list(dice_by_step(pipeline(case.read_image())["segmented"], gland).values())
        by_kind[kind_of(gland)].append(scores + scores[-1:] * (MAX_SWEEPS + 1 - len(scores)))
    means = {kind: np.mean(rows, 0) for kind, rows in by_kind.items()}
    return choose_sweeps(means), np.mean(list(means.values()), 0).round(4).tolist()


def score_strengths(model: PancreasNet, plan: Plan, cases: Sequence[Case]) -> np.ndarray:
    """Return the Dice (whole scans, STRENGTHS) of the whole scans among `cases`, at each shape strength."""
    pipelines = [make_pipeline(model, plan.changed({"shape": {"strength": strength}})) for strength in STRENGTHS]
    rows = []
    for case in cases:
        pancreas = case.read_gland().voxels
        if kind_of(pancreas) == "whole":
            data = pipelines[0].prepare({"image": case.read_image()})
            rows.append([final_dice(pipeline.finish(data)["segmented"], pancreas) for pipeline in pipelines])
    return np.array(rows).reshape(-1, len(STRENGTHS))


def choose_strength(dice: np.ndarray) -> float:
    """Return the strength whose gain in `dice` (scans, STRENGTHS) has the highest lower confidence bound.

    That is 0, which leaves masks unchanged, unless real held-out scans show a gain beyond their noise.
    """
    if len(dice) < MIN_TUNING_PATIENTS:
        return STRENGTHS[0]
    gains = dice - dice[:, :1]
    margins = stats.t.ppf(GAIN_CONFIDENCE_LEVEL, len(gains) - 1) * stats.sem(gains)
    return STRENGTHS[int(np.argmax(gains.mean(0) - margins))]


def find_withheld_structures(model: PancreasNet, plan: Plan, cases: Sequence[Case]) -> tuple[str, ...]:
    """Return the structures inside the pancreas that have not reached MIN_STRUCTURE_DICE on held-out patients.

    A false positive in a scan without the structure counts as Dice 0. Where `cases` have too few examples, the plan's
    own verdict stands, so that a fine-tuned model keeps what its initial model passed.
    """
    if len(plan.outlined) == 1:
        return ()
    scores = score_structures(make_pipeline(model, plan.changed({"withheld_structures": ()}), "recurrent"), cases)

    def is_withheld(name: str) -> bool:
        if name not in scores or scores[name].positive_patient_count < MIN_TUNING_PATIENTS:
            return name in plan.withheld_structures
        return scores[name].dice < MIN_STRUCTURE_DICE

    return tuple(filter(is_withheld, plan.outlined[1:]))


def tune_confidence(model: PancreasNet, plan: Plan, cases: Sequence[Case]) -> dict[str, float]:
    pipeline, features, scores = make_pipeline(model, plan), [], []
    for number, case in enumerate(tqdm(cases, "fitting confidence", leave=False, disable=None)):
        for level, scan, gland in with_degraded_copies(case, number):
            result = pipeline(scan)["segmented"]
            if result.report["volume_ml"]:
                repeats = 1 if level else len(KINDS)  # the clean scan counts as much as a level of degradation
                features += [evidence(result.outcome)] * repeats
                scores += [final_dice(result, gland)] * repeats
    return fit_confidence(features, scores) if features else {}
