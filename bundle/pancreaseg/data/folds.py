"""Splits by patient."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

FOLDS = 4
MIN_TUNING_PATIENTS = 3  # fewer would set only noise, and the plan's settings stay
GLAND_KINDS = ("whole", "slab", "slice")
NO_PANCREAS = "no_pancreas"
KINDS = (*GLAND_KINDS, NO_PANCREAS)


def _by_kind(cases: Iterable[Mapping[str, Any]], seed: int) -> list[list[str]]:
    """The patients of each kind, shuffled. A patient counts under their most complete case."""
    kinds: dict[str, int] = {}
    for case in cases:
        if case["kind"] in KINDS:
            kinds[case["patient"]] = min(KINDS.index(case["kind"]), kinds.get(case["patient"], len(KINDS)))
    random = np.random.default_rng(seed)
    return [random.permutation(sorted(p for p in kinds if kinds[p] == k)).tolist() for k in range(len(KINDS))]


def make_folds(cases: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    """Deal the patients out in turn, so that each kind is spread evenly."""
    patients = [patient for group in _by_kind(cases, seed=0) for patient in group]
    return [sorted(patients[fold::FOLDS]) for fold in range(FOLDS)]


def tuning_patients(cases: Iterable[Mapping[str, Any]], share: float) -> list[str]:
    """A share of the patients with volumes, at least one of each kind that has two.

    Single slices can't tune, nor can a patient who has a scan with no pancreas.
    """
    cases = list(cases)
    unfit = {case["patient"] for case in cases if case["kind"] == NO_PANCREAS}
    groups = _by_kind((case for case in cases if case["patient"] not in unfit), seed=1)[:2]
    wanted = [min(max(round(share * len(group)), 1), len(group) // 2) if share else 0 for group in groups]
    chosen = sorted(patient for group, count in zip(groups, wanted) for patient in group[:count])
    return chosen if len(chosen) >= MIN_TUNING_PATIENTS else []
