"""Whether a fine-tuned model takes the present one's place: `verdict.json` in its folder."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pancreaseg.data.cases import Case
from pancreaseg.errors import InputError
from pancreaseg.evaluation.cases import score_model
from pancreaseg.files import read_json, write_json
from pancreaseg.segment.pipeline import load_pipeline

VERDICT_VERSION = 1


def write_verdict(run: Path, **fields: Any) -> dict[str, Any]:
    verdict = {"format_version": VERDICT_VERSION, "model": run.name, **fields}
    write_json(run / "verdict.json", verdict)
    return verdict


def read_verdict(run: Path) -> dict[str, Any] | None:
    if not (run / "verdict.json").is_file():
        return None
    verdict = read_json(run / "verdict.json")
    if verdict.get("format_version") != VERDICT_VERSION:
        raise InputError(f"{run / 'verdict.json'}: unknown format; upgrade pancreaseg")
    return verdict


def is_served(run: Path) -> bool:
    """A verdict is written before training starts. A model with none is from 0.2.0, which adopted them all."""
    verdict = read_verdict(run)
    return (run / "model.pt").is_file() and (verdict is None or verdict["adopted"])


def _scores(model: Path, cases: Sequence[Case], device: str | None) -> list[dict[str, Any]]:
    pipeline = load_pipeline(model, device)
    return [score_model(pipeline, case).row for case in cases]


def compare(present: Path, fine_tuned: Path, cases: Sequence[Case], device: str | None) -> dict[str, Any]:
    """Score both models. The new one is adopted if its mean Dice is no lower for any kind of scan.

    One of the scans must show a whole gland: fine-tuning on slabs can raise Dice on slabs and lower it on whole scans.
    """
    rows = [
        {"case": old["case"], "kind": old["kind"], "present_dice": old["dice"], "fine_tuned_dice": new["dice"]}
        for old, new in zip(_scores(present, cases, device), _scores(fine_tuned, cases, device))
    ]

    def mean(column: str, kind: str | None = None) -> float:
        return fmean(row[column] for row in rows if kind in (None, row["kind"]))

    kinds, old, new = {row["kind"] for row in rows}, mean("present_dice"), mean("fine_tuned_dice")
    adopted = "whole" in kinds and all(mean("fine_tuned_dice", kind) >= mean("present_dice", kind) for kind in kinds)
    scores = f"Dice {new:.3f} on the held-out labels, where the present model had {old:.3f}."
    advice = "" if "whole" in kinds else " None of them shows a whole gland; submit one that does."
    return {
        "adopted": adopted,
        "message": f"{'Adopted' if adopted else 'Not adopted'}: {scores}{advice}",
        "present_dice": old,
        "fine_tuned_dice": new,
        "best_metric": new if adopted else old,  # 3D Slicer's accuracy bar shows it
        "held_out": rows,
    }
