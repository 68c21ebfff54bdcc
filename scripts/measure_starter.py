"""The model card's accuracy and confidence: python scripts/measure_starter.py DATASET BTCV MODEL

DATASET is the dataset.json that train_starter.py writes. BTCV holds images/ and labels/, as they are distributed.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from pancreaseg.data.cases import Case
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.legend import Legend
from pancreaseg.evaluation.cases import score_model
from pancreaseg.evaluation.summary import Row, bootstrap_interval, steps_of
from pancreaseg.io.names import case_name
from pancreaseg.segment.pipeline import load_pipeline

BTCV_PANCREAS = 11
SOURCES = {"nih": "NIH", "btcv": "BTCV", "msd": "Slabs"}  # by name prefix; the others are multi-organ scans
POOR_DICE = 0.6
GOOD_DICE = 0.8


def list_btcv_cases(directory: Path) -> list[Case]:
    """Return a case for each scan in `directory`/images."""
    legend = Legend(picks=(BTCV_PANCREAS,))
    images = sorted(directory.glob("images/*.nii.gz"))
    return [
        Case(case_name(path), case_name(path), path, directory / "labels" / path.name, values=legend) for path in images
    ]


def print_accuracy(source: str, rows: list[Row]) -> None:
    """Print one line of the table, and then each case."""
    dice = np.array([row["dice"] for row in rows])
    interval = bootstrap_interval(dice, [row["patient"] for row in rows])
    means = {key: np.mean([row[key] for row in rows]) for key in (*steps_of(rows), "hd95_mm", "rvd")}
    cells = ", ".join(f"{key} {mean:.3f}" for key, mean in means.items())
    print(f"{source}, {len(rows)} cases: Dice {dice.mean():.3f}, interval {interval}, worst {dice.min():.3f}; {cells}")
    for row in rows:
        coverage = "" if row["lesion_coverage"] is None else f", lesion coverage {row['lesion_coverage']:.2f}"
        print(f"  {row['case']}: Dice {row['dice']:.3f}, confidence {row['confidence']}{coverage} {row['flags']}")


def print_confidence(rows: list[Row]) -> None:
    """Print how well confidence ranks the masks, and how often it flags poor and good ones."""
    correlation = spearmanr([row["confidence"] for row in rows], [row["dice"] for row in rows]).statistic
    print(f"Rank correlation of confidence with Dice: {correlation:.2f}")
    groups = {
        f"under {POOR_DICE}": [row for row in rows if row["dice"] < POOR_DICE],
        f"over {GOOD_DICE}": [row for row in rows if row["dice"] > GOOD_DICE],
    }
    for name, group in groups.items():
        flagged_count = sum("low_confidence" in row["flags"] for row in group)
        print(f"low_confidence on masks with Dice {name}: {flagged_count} of {len(group)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "btcv", "model"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    pipeline = load_pipeline(options.model, None)
    rows_by_source: dict[str, list[Row]] = defaultdict(list)
    for case in (*read_dataset(options.dataset).validation, *list_btcv_cases(options.btcv)):
        source = SOURCES.get(case.name.partition("_")[0], "Multi-organ")
        rows_by_source[source].append(score_model(pipeline, case).row)
    for source, rows in rows_by_source.items():
        print_accuracy(source, rows)
    print_confidence([row for rows in rows_by_source.values() for row in rows])


if __name__ == "__main__":
    main()
