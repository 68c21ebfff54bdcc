"""The `pancreaseg` command's options. Nothing heavy is imported until they have been checked."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pancreaseg import __version__
from pancreaseg.errors import one_line_exit


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def label_values(text: str) -> list[int | str]:
    """Whole numbers above 0, or names."""
    parts = [part.strip() for part in text.split(",")]
    return [part if any(map(str.isalpha, part)) else int(positive(str(int(part)))) for part in parts]


def _option(parser: argparse.ArgumentParser, name: str) -> None:
    """Add one of the options that several commands share."""
    shared: dict[str, dict] = {
        "dataset": {
            "type": Path,
            "help": "a Decathlon or nnU-Net folder, one with images/ and labels/, or a reviewed one",
        },
        "--output": {"type": Path, "required": True, "metavar": "DIR", "help": "the folder to write to"},
        "--manifest": {
            "type": Path,
            "metavar": "FILE",
            "help": "a CSV or Excel table with the columns scan, and optionally patient, visit, phase and your own",
        },
        "--label": {"type": label_values, "help": "the pancreas's value or name, then any lesion's: 7, or 7,8"},
        "--model": {"type": Path, "metavar": "DIR", "help": "a model folder (default: the starter weights)"},
        "--device": {"help": "cpu, cuda, cuda:N or mps (default: the best there is)"},
        "--preset": {"help": "default, paper_pbr, paper_bayes, starter, full, or a YAML file of plan fields"},
        "--fold": {"type": int, "choices": range(4), "help": "hold this fold out, and report on it"},
        "--init": {"type": Path, "metavar": "MODEL", "help": "fine-tune this model folder, or `starter`"},
        "--minutes": {"type": positive, "help": "a time budget for one training run"},
        "--memory-gb": {"type": positive, "help": "the memory that a training batch may take (default: 4)"},
        "--seed": {"type": int, "help": "the random seed (default: 0)"},
    }
    parser.add_argument(name, **shared[name])


def _output_options(parser: argparse.ArgumentParser) -> None:
    """What `segment` and `measure` share."""
    _option(parser, "--manifest")
    parser.add_argument("--series", help="the number or UID of the DICOM series to take")
    for flag, what in {
        "--structures": "a map of head, body, tail and any lesion",
        "--preview": "a picture of the gland, slice by slice and from the front",
        "--mesh": "the surface, as STL",
        "--dicom-seg": "a DICOM SEG (DICOM input only)",
        "--rtstruct": "an RT Structure Set (DICOM input only)",
        "--identify": "DICOM's patient ID, date and series description in the report and the summary",
    }.items():
        parser.add_argument(flag, action="store_true", help=f"also write {what}")


def build_parser() -> argparse.ArgumentParser:
    about = "Outline the pancreas in CT. Research software, not a medical device."
    parser = _Parser("pancreaseg", description=about, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pancreaseg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *options: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for option in options:
            _option(added, option)
        return added

    segment = command("segment", "write a mask and a report for each scan", "--output", "--model", "--device")
    segment.add_argument(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="scans or directories (default: the manifest's scans)"
    )
    segment.add_argument(
        "--until", choices=["coarse", "recurrent", "shape"], default="shape", help="the last stage to run"
    )
    segment.add_argument("--probability", action="store_true", help="also write the probability map")
    _output_options(segment)

    measure = command("measure", "write the same report for any tool's or person's masks", "--output", "--label")
    measure.add_argument(
        "scans", nargs="?", type=Path, metavar="SCANS", help="a CT or a directory (default: the manifest's scans)"
    )
    measure.add_argument(
        "masks", type=Path, metavar="MASKS", help="a mask, or a folder of masks named as the scans are"
    )
    _output_options(measure)

    review = command("review", "accept, reject and correct masks in a local page", "--model", "--device")
    review.add_argument("folder", type=Path, metavar="DIR", help="an output folder of segment or measure")
    review.add_argument("--port", type=port, default=8765, metavar="N", help="default: 8765; 0 takes a free one")
    review.add_argument("--scans", nargs="+", type=Path, metavar="PATH", help="where the scans are, if they have moved")

    versions = command("versions", "list the versions of a case's mask")
    restore = command("restore", "go back to a version of a mask, with its report, extra files and summary row")
    for history_command in (versions, restore):
        history_command.add_argument("output", type=Path, metavar="DIR", help="an output directory")
        history_command.add_argument("case", metavar="CASE", help="the name in summary.csv")
    restore.add_argument("--to", type=int, metavar="N", help="default: the newest version with another mask")

    planning = ("dataset", "--output", "--preset", "--memory-gb", "--init", "--manifest")
    training = ("--minutes", "--device", "--seed")
    command("plan", "check a dataset, and derive its plan and folds", *planning, "--fold")
    command("train", "train every stage, or resume; the output is a model folder", *planning, "--fold", *training)
    crossvalidate = command("crossvalidate", "train and score four folds, or resume", *planning, *training)
    crossvalidate.add_argument("--ablations", action="store_true", help="also run PBR-UNet's ablations")

    evaluate = command("evaluate", "score any tool's masks against labels, paired by name", "--output", "--label")
    _option(evaluate, "--manifest")
    evaluate.add_argument("predictions", type=Path, help="a folder of masks, or one mask")
    evaluate.add_argument("labels", type=Path, help="a folder of true masks, or one")
    evaluate.add_argument("--images", type=Path, metavar="SCANS", help="draw the worst cases over these scans")
    evaluate.add_argument("--against", type=Path, metavar="OTHER_MASKS", help="compare with these, case by case")
    evaluate.add_argument("--true-label", type=label_values, help="the same for the labels, where theirs is another")

    download = command("download", "fetch Decathlon Task07, or pair up a download of NIH Pancreas-CT", "--output")
    download.add_argument("collection", nargs="?", choices=["task07", "nih"], default="task07")
    download.add_argument("--url", help="task07: a mirror of the archive")
    download.add_argument("--dicom", type=Path, metavar="DIR", help="nih: the folder of DICOM series")
    download.add_argument("--labels", type=Path, metavar="DIR", help="nih: the folder of labelNNNN.nii.gz")

    demo = command("demo", "plan, train, segment and score on phantoms", "--device")
    demo.add_argument("--output", type=Path, default=Path("out/demo"), metavar="DIR", help="default: out/demo")
    demo.set_defaults(run_command=main)

    export = command("export", "pack a model as a MONAI model-zoo archive", "--output", "--model")
    export.add_argument("--onnx", action="store_true", help="also write each network as ONNX")
    shapes = export.add_mutually_exclusive_group()
    shapes.add_argument("--with-shapes", action="store_true", help="include the training patients' pancreas surfaces")
    shapes.add_argument("--without-shapes", action="store_true", help="omit even the starter's public surfaces")

    serve = command("serve", "run a MONAI Label server on 127.0.0.1", "--model", "--device")
    serve.add_argument("studies", type=Path, help="a folder of scans; labels are saved in it")
    serve.add_argument("--port", type=int, default=8000)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    if options["command"] == "segment" and not (options["inputs"] or options["manifest"]):
        parser.error("segment needs INPUT or --manifest")
    if options["command"] == "measure" and not (options["scans"] or options["manifest"]):
        parser.error("measure needs SCANS and MASKS, or MASKS and --manifest")
    try:
        with one_line_exit():
            from pancreaseg.apps import commands

            getattr(commands, options.pop("command"))(**options)
    except KeyboardInterrupt:
        _Parser().exit(130, "pancreaseg: stopped; run the same command to go on\n")
