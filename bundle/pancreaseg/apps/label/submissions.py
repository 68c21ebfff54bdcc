"""The submitted labels: which can be used, and which are held out to judge a fine-tuned model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pancreaseg.data.cases import Case
from pancreaseg.data.fingerprint import CaseFacts, examine
from pancreaseg.data.lists import DatasetFile
from pancreaseg.errors import InputError, one_line
from pancreaseg.files import read_json

HELD_OUT_SHARE = 0.25
MIN_HELD_OUT = 2  # patients, but never over half


@dataclass(frozen=True)
class Submitted:
    entry: dict[str, Any]
    case: Case
    facts: CaseFacts


def entry_of(image: str, label: str, info: Mapping[str, Any]) -> dict[str, Any]:
    """A dataset's entry for a label. 3D Slicer sends the names of its segments along with it, as `label_info`."""
    segments = info.get("label_info")
    named = (
        [s for s in segments if isinstance(s, dict) and "name" in s and "idx" in s]
        if isinstance(segments, list)
        else []
    )
    return {"image": image, "label": label, "labels": {str(s["idx"]): s["name"] for s in named} or None}


def _checked(entry: dict[str, Any]) -> Submitted:
    (case,) = DatasetFile(Path("label_info").absolute(), {"training": [entry]}).cases("training")
    return Submitted(entry, case, examine(case))


def check_submitted(entries: Iterable[dict[str, Any]]) -> tuple[list[Submitted], dict[str, str]]:
    """Those that are fit to train on, and the cause for each that is not."""
    usable: dict[str | None, Submitted] = {}
    left_out = {}
    for entry in entries:
        try:
            label = _checked(entry)
            if (first := usable.setdefault(label.facts.digest, label)) is not label:
                raise InputError(f"it is the same scan as {first.case.name}")
        except InputError as error:
            cause = one_line(error).split("; ")[0]  # the advice after it is for datasets
            left_out[Path(entry["image"]).name] = cause.rsplit(": ", 1)[-1]
    return list(usable.values()), left_out


def _learnt_by(models: Iterable[Path]) -> set[str]:
    """The digests of the scans in these models' fingerprints."""
    files = filter(Path.is_file, (model / "fingerprint.json" for model in models))
    return {case["digest"] for file in files for case in read_json(file)["cases"]}


def split(labels: Sequence[Submitted], models: Iterable[Path]) -> tuple[list[Submitted], list[Submitted]]:
    """Labels to train on, and those of patients whom none of these models learnt from. Whole glands judge best."""
    learnt, patients = _learnt_by(models), {label.case.patient for label in labels}
    if len(patients) < 2:
        raise InputError("submit labels of at least two patients, so that one can test what the other teaches")
    seen = {label.case.patient for label in labels if label.facts.digest in learnt}
    ranked = sorted(labels, key=lambda label: (not label.facts.uncut, label.facts.digest))
    unseen = list(dict.fromkeys(label.case.patient for label in ranked if label.case.patient not in seen))
    if not unseen:
        raise InputError("the present model learnt from every label; submit a new patient's, to test both models on")
    held = unseen[: min(max(MIN_HELD_OUT, round(HELD_OUT_SHARE * len(patients))), len(patients) // 2)]
    return [s for s in labels if s.case.patient not in held], [s for s in labels if s.case.patient in held]
