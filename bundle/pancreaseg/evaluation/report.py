"""`cases.csv`, `summary.json` and a self-contained `report.html`."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
from tqdm import tqdm

from pancreaseg.data.folds import NO_PANCREAS
from pancreaseg.errors import InputError
from pancreaseg.evaluation import figures
from pancreaseg.evaluation.cases import Scored
from pancreaseg.evaluation.summary import MIN_PATIENTS, by_kind, summarise, with_pancreas
from pancreaseg.evaluation.words import metric_name
from pancreaseg.files import write_csv, write_json, write_text
from pancreaseg.results.outputs import check_folder

WORST_CASES = 6
# By what each of our files starts with: an earlier evaluation may be replaced, and nothing else.
OWN_FILES = {
    "cases.csv": b"case,patient,kind,",
    "summary.json": b'{\n  "format_version"',
    "report.html": b"<!doctype html><!-- pancreaseg",
}


def check_report_folder(folder: Path) -> None:
    check_folder(folder)
    for name, start in OWN_FILES.items():
        if (folder / name).exists() and not (folder / name).read_bytes().replace(b"\r", b"").startswith(start):
            raise InputError(f"{folder / name}: would be overwritten, and is not pancreaseg's; choose another output")


def rank_worst_cases(scored: Sequence[Scored]) -> dict[str, list[Scored]]:
    """Return the worst cases by `dice` and by `error_ml`, worst first.

    Any false positive in a scan with no pancreas has Dice 0, so those scans are ranked by error volume alone. Single
    slices come after volumes.
    """
    with_error = [item for item in scored if item.row["error_ml"]]
    by_dice = sorted(
        (item for item in with_error if item.row["kind"] != NO_PANCREAS),
        key=lambda item: (item.row["kind"] == "slice", item.row["dice"]),
    )
    by_error = sorted(with_error, key=lambda item: -item.row["error_ml"])
    return {"dice": by_dice[:WORST_CASES], "error_ml": by_error[:WORST_CASES]}


def _merge_rankings(rankings: Mapping[str, Sequence[Scored]]) -> dict[str, Scored]:
    """Return each ranked case once, by name, alternating between the rankings."""
    return {item.row["case"]: item for items in zip_longest(*rankings.values()) for item in items if item}


def collect(scored: Iterable[Scored], total: int) -> list[Scored]:
    """Run the scoring. Only the worst cases keep their error slices, so memory stays flat."""
    done: list[Scored] = []
    worst: list[Scored] = []
    for item in tqdm(scored, "scoring", total, unit="case", leave=False, disable=None):
        done.append(item)
        candidates = [*worst, item]
        kept_names = _merge_rankings(rank_worst_cases(candidates))
        worst = [candidate for candidate in candidates if candidate.row["case"] in kept_names]
        for candidate in candidates:
            if candidate.row["case"] not in kept_names:
                candidate.error_slices = []
    return done


def write_report(scored: list[Scored], folder: Path, **sections: Any) -> dict[str, Any]:
    """Write the three files, and return the summary. The page shows CT only where an error slice holds it."""
    rows = [item.row for item in scored]
    summary = summarise(rows) | sections
    plotted_rows = with_pancreas(rows) or rows
    rankings = rank_worst_cases(scored)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    page = environment.get_template("report.html.j2").render(
        summary=summary,
        headline=headline(summary),
        rows_by_kind=by_kind(rows),
        case_numbers={row["case"]: number for number, row in enumerate(rows, 1)},
        min_patients=MIN_PATIENTS,
        metric_name=metric_name,
        kind_names=figures.KIND_NAMES,
        figures={
            "Dice by stage and by sweep": figures.dice_by_step(plotted_rows),
            "Reliability, and slices under Dice 0.4": figures.reliability(plotted_rows),
            "Predicted against true volume": figures.volumes(plotted_rows),
        },
        rankings=rankings,
        worst=_merge_rankings(rankings),
        draw_error_slice=figures.draw_error_slice,
        lesion_colour=figures.LESION_COLOUR,
        unreadable_scans=[item.row["case"] for item in scored if item.is_scan_unreadable],
    )
    write_csv(folder / "cases.csv", [{k: v for k, v in row.items() if k != "slices"} for row in rows])
    write_json(folder / "summary.json", summary)
    write_text(folder / "report.html", page)
    return summary


def _difference(paired: dict[str, Any]) -> str:
    interval = paired["interval_95"]
    bounds = "95% interval {:+.3f} to {:+.3f}".format(*interval) if interval else "too few patients for an interval"
    return f"{paired['difference']:+.3f} ({bounds})"


def headline(summary: dict[str, Any]) -> str:
    def mean(metric: str, kind: str, form: str) -> str:
        group = summary["by_kind"][kind]
        return f"{form.format(group['metrics'][metric]['mean'])} on {figures.KIND_NAMES[kind]} ({group['cases']})"

    scores = [mean("dice", kind, "{:.3f}") for kind in summary["by_kind"] if kind != NO_PANCREAS]
    parts = [f"Dice {', '.join(scores)}"] if scores else []
    if NO_PANCREAS in summary["by_kind"]:
        parts.append(mean("false_positive_ml", NO_PANCREAS, "{:.1f} mL marked"))
    for kind, group in summary["by_kind"].items():
        if "against" in group and kind != NO_PANCREAS:
            parts.append(
                f"{_difference(group['against']['dice'])} against the other masks on {figures.KIND_NAMES[kind]}"
            )
    if summary.get("against_missing"):
        parts.append(f"no other mask for {', '.join(summary['against_missing'])}")
    if summary.get("learned_cases"):
        parts.append(f"{len(summary['learned_cases'])} cases of training patients not scored")
    if summary["missing"]:
        parts.append(f"no prediction for {', '.join(summary['missing'])}")
    return "; ".join(parts)
