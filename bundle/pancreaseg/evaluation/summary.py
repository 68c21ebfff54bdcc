"""From the cases' rows to `summary.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pancreaseg.data.folds import KINDS, NO_PANCREAS
from pancreaseg.structures import GLAND, STRUCTURES

SUMMARY_VERSION = 2
RESAMPLES = 2000
MIN_PATIENTS = 5  # of fewer, a bootstrap interval is far too narrow
MIN_ICC_CASES = 3
AGAINST = "against_"  # before the columns of the tool that is compared with
STRUCTURE_COLUMNS = {structure: f"{structure}_dice" for structure in STRUCTURES if structure != GLAND}
HIGHER_IS_BETTER = ("dice", "slice_dice", "jaccard", "precision", "recall", "surface_dice", "lesion_coverage")
NEARER_ZERO_IS_BETTER = (
    *("voe", "rvd", "fn", "fp", "rmse", "hausdorff_mm", "hd95_mm", "mean_surface_mm", "false_positive_ml"),
    "error_ml",
)
METRICS = (*HIGHER_IS_BETTER, *NEARER_ZERO_IS_BETTER, *STRUCTURE_COLUMNS.values())
Row = Mapping[str, Any]


def bootstrap_interval(values: np.ndarray, patients: Sequence[str]) -> list[float] | None:
    """The 95% interval of the mean over cases, drawing whole patients. None for too few patients."""
    owner = np.unique(patients, return_inverse=True)[1]
    sums, counts = np.bincount(owner, values), np.bincount(owner)
    if len(sums) < MIN_PATIENTS:
        return None
    drawn = np.random.default_rng(0).integers(len(sums), size=(RESAMPLES, len(sums)))
    return np.quantile(sums[drawn].sum(1) / counts[drawn].sum(1), [0.025, 0.975]).tolist()


def volume_icc(rows: Sequence[Row]) -> float | None:
    """The absolute agreement of predicted and true volumes: ICC(2,1) of Shrout and Fleiss (1979)."""
    table, cases = np.array([[row["volume_ml"], row["true_volume_ml"]] for row in rows]), len(rows)
    if cases < MIN_ICC_CASES or not np.ptp(table[:, 1]):
        return None
    between_cases, between_raters = 2 * table.mean(1).var(ddof=1), cases * table.mean(0).var(ddof=1)
    error = np.diff(table).var(ddof=1) / 2
    return float((between_cases - error) / (between_cases + error + 2 * (between_raters - error) / cases))


def _badness(values: np.ndarray, metric: str) -> np.ndarray:
    return np.abs(values) if metric in NEARER_ZERO_IS_BETTER else -values


def paired_difference(rows: Sequence[Row], metric: str) -> dict[str, Any] | None:
    """The predictions' score less the other tool's, over the cases where both have one."""
    rows = [row for row in rows if row.get(metric) is not None and row.get(AGAINST + metric) is not None]
    if not rows:
        return None
    ours, theirs = (np.array([row[key] for row in rows], float) for key in (metric, AGAINST + metric))
    lead = _badness(theirs, metric) - _badness(ours, metric)
    return {
        "cases": len(rows),
        "mean": float(ours.mean()),
        "against_mean": float(theirs.mean()),
        "difference": float((ours - theirs).mean()),
        "interval_95": bootstrap_interval(ours - theirs, [row["patient"] for row in rows]),
        "better": int((lead > 0).sum()),
        "worse": int((lead < 0).sum()),
    }


def statistics(rows: Sequence[Row], metric: str) -> dict[str, Any] | None:
    rows = [row for row in rows if row.get(metric) is not None]
    if not rows:
        return None
    values = np.array([row[metric] for row in rows], float)
    badness = _badness(values, metric)
    return {
        "cases": len(rows),
        "mean": float(values.mean()),
        "deviation": float(values.std(ddof=1)) if len(rows) > 1 else None,
        "median": float(np.median(values)),
        "quartiles": np.quantile(values, [0.25, 0.75]).tolist(),
        "worst": float(values[badness.argmax()]),
        "worst_case": rows[int(badness.argmax())]["case"],
        "best": float(values[badness.argmin()]),
        "interval_95": bootstrap_interval(values, [row["patient"] for row in rows]),
    }


def steps_of(rows: Sequence[Row]) -> list[str]:
    """The columns of Dice by step that every row has."""
    return [key for key in rows[0] if key.startswith("dice_") and all(key in row for row in rows)]


def _counts(rows: Sequence[Row]) -> dict[str, int]:
    return {
        "cases": len(rows),
        "patients": len({row["patient"] for row in rows}),
        "slices": sum(len(row["slices"]) for row in rows),
        "poor_slices": sum(row["poor_slices"] for row in rows),
        "shape_acted": sum(bool(row.get("shape_acted")) for row in rows),
    }


def _group(rows: Sequence[Row]) -> dict[str, Any]:
    metrics = {name: found for name in (*METRICS, *steps_of(rows)) if (found := statistics(rows, name))}
    against = {name: found for name in METRICS if (found := paired_difference(rows, name))}
    return {
        **_counts(rows),
        "metrics": metrics,
        "volume_icc": volume_icc(rows),
        **({"against": against} if against else {}),
    }


def by_kind(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {kind: some for kind in KINDS if (some := [row for row in rows if row["kind"] == kind])}


def with_pancreas(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["kind"] != NO_PANCREAS]


def summarise(rows: Sequence[Row]) -> dict[str, Any]:
    """No score is pooled over kinds of case. The `metrics` at the top are of whole scans, or else of the next kind."""
    groups = {kind: _group(some) for kind, some in by_kind(rows).items()}
    first = next(iter(groups))
    missing = {
        key: [row["case"] for row in rows if row[key]] for key in ("missing", f"{AGAINST}missing") if key in rows[0]
    }
    return {
        "format_version": SUMMARY_VERSION,
        **_counts(with_pancreas(rows) or rows),
        "metrics_of": first,
        "metrics": groups[first]["metrics"],
        **missing,
        "by_kind": groups,
    }
