"""Time every interface beside a baseline, in one run. Use an idle Linux machine.

    python scripts/benchmark.py DATA --baseline peer_time.py

DATA holds pancreas/ and more/ (the model card's data) and philips_ct.zip. The baseline is a script that takes
`totalseg-roi CT MASK --repeats N` and prints {"seconds": [...]}. Figures are medians, after one warm-up.
"""

import argparse
import importlib.util
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pancreaseg.io.nifti import read_nifti, write_nifti
from pancreaseg.paths import CONFIGS

REPEATS, BATCH = 3, 20
PARTS = ("inference", "features", "workflows")
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
HAS_BFLOAT16 = "from pancreaseg.devices import *; print(has_fast_bfloat16(torch.device('cpu')))"
API = """
import json, sys, time
from pancreaseg import Segmenter
segmenter, runs = Segmenter(), []
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    result = segmenter.segment(sys.argv[1])
    result.save(sys.argv[2])
    runs.append({"total": time.perf_counter() - start, **result.report["seconds"]})
    del result
print(json.dumps(runs))
"""


def process(*arguments: object, **environment: str) -> tuple[float, float, str]:
    """Seconds, peak GB and output of a Python process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(errors.read())
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


def show(name: str, seconds: float, peer: float | None = None, note: str = "") -> None:
    print(f"| {name} | {seconds:.2f} | {f'{peer / seconds:.1f} x' if peer else ''} | {note} |", flush=True)


def write_long_scan(scan_path: Path, path: Path) -> None:
    """The scan ten times over, mirrored at each join: ten glands to look at, which is worse than any body."""
    scan = read_nifti(scan_path)
    voxels = np.concatenate([scan.voxels.T[:: (-1) ** n] for n in range(10)]).T
    write_nifti(path, replace(scan, voxels=voxels), voxels, tuple(slice(0, n) for n in voxels.shape), b"")


class Benchmark:
    def __init__(self, data: Path, baseline: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch
        self.scan, self.label = (data / f"pancreas/whole/{part}/nih_0001.nii.gz" for part in ("images", "labels"))
        self.peer = [baseline, "totalseg-roi", self.scan, self.label]

    def fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def peer_loaded(self, **environment: str) -> float:
        seconds = json.loads(process(*self.peer, "--repeats", REPEATS + 1, **environment)[2])["seconds"]
        return statistics.median(seconds[1:])

    def api(self, name: str, scan: Path, peer: float | None = None, **environment: str) -> None:
        _, peak, output = process("-c", API, scan, self.fresh(), REPEATS + 3, **environment)
        runs = json.loads(output)[1:]
        steps = {step: statistics.median(run[step] for run in runs) for step in runs[0]}
        total = steps.pop("total")
        show(name, total, peer, f"{peak:.2f} GB; " + ", ".join(f"{step} {s:.2f}" for step, s in steps.items()))

    def whole_process(self, name: str, arguments: Callable[[], list[Any]], peer: float | None = None) -> float:
        seconds, peaks, _ = zip(*(process(*arguments()) for _ in range(REPEATS)))
        show(name, statistics.median(seconds), peer, f"{max(peaks):.2f} GB")
        return statistics.median(seconds)

    def label_server(self, peer: float) -> None:
        studies = self.fresh()
        shutil.copy(self.scan, studies)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-m", "pancreaseg", "serve", str(studies), "--port", str(port)]
        url, seconds = f"http://127.0.0.1:{port}/infer/pancreaseg?image=nih_0001&output=image", list[float]()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                for _ in range(120):
                    with socket.socket() as probe:
                        if not probe.connect_ex(("127.0.0.1", port)):
                            break
                    time.sleep(0.5)
                for _ in range(REPEATS + 3):
                    start = time.perf_counter()
                    urllib.request.urlopen(url, b"", timeout=120).read()
                    seconds.append(time.perf_counter() - start)
            finally:
                server.terminate()
        show("MONAI Label, request to reply", statistics.median(seconds[1:]), peer)

    def inference(self) -> None:
        show("Baseline, models loaded", loaded := self.peer_loaded())
        self.api("API, file in to file out", self.scan, loaded)
        whole = self.whole_process("Baseline, whole process", lambda: self.peer)
        command = ["-m", "pancreaseg", "segment"]
        self.whole_process("`pancreaseg segment`", lambda: [*command, self.scan, "--output", self.fresh()], whole)
        bundle = ["-m", "monai.bundle", "run", "--config_file", CONFIGS / "inference.yaml", "--dataset_dir", self.scan]
        self.whole_process("`monai.bundle run`", lambda: [*bundle, "--output_dir", self.fresh()], whole)
        copies = self.fresh()
        for number in range(BATCH):
            (copies / f"{number}.nii.gz").symlink_to(self.scan.resolve())
        seconds, peak, _ = process(*command, copies, "--output", self.fresh())
        show(f"A batch of {BATCH}, a scan, start-up included", seconds / BATCH, loaded, f"{peak:.2f} GB")
        if importlib.util.find_spec("monailabel"):
            self.label_server(loaded)
        if process("-c", HAS_BFLOAT16)[2].strip() == "True":
            show("Baseline, AVX2 only", capped := self.peer_loaded(**AVX2))
            self.api("API, AVX2 only", self.scan, capped, **AVX2)
        self.api("API, a slab of 8 slices", self.data / "pancreas/slabs/images/msd_042.nii.gz")
        self.api("API, a zip of 79 DICOM slices", self.data / "philips_ct.zip")
        for name in ("hcc_006", "crlm_1004", "flt_001_2", "crc_01068"):
            self.api(f"API, {name}", self.data / f"more/unlabelled/{name}.nii.gz")
        # In a process of its own, because a child's peak memory starts from its parent's.
        process(__file__, self.data, "--baseline", "-", "--write-long", self.scratch / "long.nii.gz")
        self.api("API, ten times the slices", self.scratch / "long.nii.gz")
        self.whole_process("`--help`", lambda: ["-m", "pancreaseg", "--help"])

    def features(self) -> None:
        command = ["-m", "pancreaseg", "measure", self.scan, self.label]
        self.whole_process("`pancreaseg measure`", lambda: [*command, "--output", self.fresh()])
        print(process(Path(__file__).with_name("benchmark_features.py"), self.data)[2], end="", flush=True)

    def workflows(self) -> None:
        """Each command's start-up is measured on one case and taken away, to leave the cost of a whole scan."""
        for name, arguments in {
            "Planning, a whole scan": lambda folder: ["plan", folder],
            "Evaluation, all metrics, a whole scan": lambda folder: ["evaluate", folder / "masks", folder / "labels"],
        }.items():
            seconds = [
                process("-m", "pancreaseg", *arguments(self.copies(n)), "--output", self.fresh())[0] for n in (1, 11)
            ]
            show(name, (seconds[1] - seconds[0]) / 10)
        run = self.fresh()
        seconds_in_all, peak, _ = process(
            "-m", "pancreaseg", "train", self.data / "pancreas", "--output", run, "--minutes", 2
        )
        stages = json.loads((run / "run.json").read_text())["stages"]
        show("`train --minutes 2`", seconds_in_all, note=f"{peak:.2f} GB")
        for name in ("round1-axial", "round1-refiner"):
            show(
                f"A step of {name}",
                stages[name]["seconds"] / stages[name]["steps"],
                note=f"{stages[name]['waiting_for_data']:.0%} waiting for data",
            )
        show(f"The shape model of {stages['finishing']['whole_glands']} glands", stages["finishing"]["shape_seconds"])

    def copies(self, count: int) -> Path:
        """One patient's scan, label and predicted mask, `count` times over."""
        folder, predicted = self.fresh(), self.scratch / "predicted"
        if not predicted.exists():
            process("-m", "pancreaseg", "segment", self.scan, "--output", predicted)
        for part, source in (("images", self.scan), ("labels", self.label), ("masks", predicted / self.scan.name)):
            (folder / part).mkdir()
            for number in range(count):
                shutil.copyfile(source, folder / part / f"{number}.nii.gz")
        cases = [{"image": f"images/{n}.nii.gz", "label": f"labels/{n}.nii.gz", "patient": "one"} for n in range(count)]
        (folder / "dataset.json").write_text(json.dumps({"training": cases}))
        return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--write-long", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.data, options.baseline, Path(scratch))
        if options.write_long:
            return write_long_scan(benchmark.scan, options.write_long)
        print("| What | Seconds | Against the baseline | Peak memory; seconds by stage |\n|---|---|---|---|")
        for part in [options.only] if options.only else PARTS:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
