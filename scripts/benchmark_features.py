"""Time what a user does besides segmenting: python scripts/benchmark_features.py DATA. benchmark.py runs this too."""

import argparse
import io
import json
import statistics
import tempfile
import threading
import time
import urllib.request
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

from pancreaseg import Segmenter, measure_mask
from pancreaseg.apps.review.routes import create_app
from pancreaseg.apps.review.server import LoopbackServer
from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.lists import value_names
from pancreaseg.data.rendering.body import prepare_body
from pancreaseg.data.rendering.renderer import Renderer
from pancreaseg.files import read_json
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.read import read_volume
from pancreaseg.paths import BUNDLE_ROOT
from pancreaseg.plan import Plan
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.outputs import EXTRAS, SUFFIXES
from pancreaseg.training.shape_training import whole_glands

REPEATS, GALLERY, SCREENFUL = 3, 200, 5
ENCODERS: dict[uid.UID, Callable[[np.ndarray], Any] | None] = {
    uid.ExplicitVRLittleEndian: None,
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
}


def timed(name: str, work: Callable[[], object], repeats: int = REPEATS) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print(f"| {name} | {statistics.median(seconds):.2f} | | |", flush=True)


def write_series(scan: Scan, template_zip: Path, syntax: uid.UID, folder: Path) -> Path:
    """The scan's voxels, under the header of a real scanner's image."""
    with zipfile.ZipFile(template_zip) as archive:
        image = pydicom.dcmread(io.BytesIO(archive.read(next(n for n in archive.namelist() if n.endswith(".dcm")))))
    stored, affine = canonical(scan.voxels, scan.affine)
    slice_mm, *pixel_mm = nib.affines.voxel_sizes(affine).round(5).tolist()
    image.PixelSpacing, image.SliceThickness, image.RescaleIntercept = pixel_mm, slice_mm, -1024
    folder.mkdir()
    for number, plane in enumerate(stored[:, ::-1, ::-1]):
        pixels = np.ascontiguousarray((scan.values(plane) + 1024).clip(0), np.uint16)
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.set_pixel_data(pixels, "MONOCHROME2", 16)
        image.InstanceNumber, image.ImagePositionPatient = number + 1, [0, 0, round(number * slice_mm, 5)]
        if encode := ENCODERS[syntax]:
            image.file_meta.TransferSyntaxUID, image.PixelData = syntax, encapsulate([bytes(encode(pixels))])
            image["PixelData"].VR = "OB"
        image.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


def files(segmenter: Segmenter, path: Path, template_zip: Path, scratch: Path) -> None:
    scan = read_volume(path)
    for syntax in ENCODERS:
        series = write_series(scan, template_zip, syntax, scratch / syntax)
        timed(f"Reading {scan.voxels.shape[2]} DICOM slices: {syntax.keyword}", partial(read_volume, series))
    result = segmenter.segment(scratch / uid.ExplicitVRLittleEndian)
    for kind in ("mask", *EXTRAS):
        timed(f"Writing `{kind}`", partial(result.write, kind, scratch / f"extra{SUFFIXES[kind]}"))


def review(segmenter: Segmenter, path: Path, scratch: Path) -> None:
    """Through HTTP, as the page asks. The browser's drawing is not counted."""
    result, folder = segmenter.segment(path), scratch / "gallery"
    for number in range(GALLERY):
        result.save(folder, f"case{number}")
    inside = np.argwhere(canonical(result.mask, result.affine)[0])
    point = nib.affines.apply_affine(canonical(result.mask, result.affine)[1], inside[len(inside) // 2])
    timed("A click, through the API", lambda: result.correct(remove=[point]))
    with LoopbackServer(create_app(OutputFolder(folder), segmenter), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def send_request(route: str, case: dict[str, Any] | None = None, body: Any = None) -> bytes:
            version = {key: case[key] for key in ("name", "mask_digest")} if case else {}
            url = f"{server.origin}/api/{route}?{urlencode({'token': server.token, **version})}"
            content = body and json.dumps(body).encode()
            request = urllib.request.Request(url, content, {"Content-Type": "application/json"})
            return urllib.request.urlopen(request).read()

        def list_cases() -> list[dict[str, Any]]:
            return json.loads(send_request("cases"))["cases"]

        def open_case(case: dict[str, Any]) -> None:
            for axis, size in enumerate(json.loads(send_request("grid", case))["shape"]):
                send_request(f"plane/{axis}/{size // 2}", case)
            send_request("mask", case, {"edits": []})

        def load_gallery(first: int) -> None:
            with ThreadPoolExecutor(SCREENFUL) as browser:
                list(browser.map(partial(send_request, "thumbnail"), list_cases()[first : first + SCREENFUL]))

        cases = list_cases()
        counter = count(1)
        timed(f"Review: listing {GALLERY} cases", list_cases)
        timed(
            f"Review: that, and {SCREENFUL} pictures not drawn before", lambda: load_gallery(next(counter) * SCREENFUL)
        )
        timed("Review: opening a case", lambda: open_case(cases[-next(counter)]))
        open_case(cases[0])
        timed("Review: finding the unsure regions", partial(send_request, "uncertainty", cases[0]), repeats=1)
        clicks = ({"kind": "click", "adds": False, "voxel": v.tolist()} for v in inside[1000 :: len(inside) // 4])
        timed("Review: a click", lambda: send_request("mask", cases[0], {"edits": [next(clicks)]}))
        server.shutdown()


def rendering(data: Path, scratch: Path) -> None:
    dataset, seeds = read_dataset(data / "pancreas"), count()
    names = dict(value_names(read_json(data / "more/anatomy/labels.json"), "labels.json"))
    prepare_body(Anatomy("s0001", data / "more/anatomy/labels/s0001.nii.gz", names), scratch / "body.npy")
    renderer = Renderer.build([scratch / "body.npy"], list(whole_glands(dataset).values())[:8])
    spacing_mm = Plan.load(BUNDLE_ROOT / "models").spacing_mm
    timed("Rendering a training scan", lambda: renderer.render([next(seeds)], spacing_mm), repeats=9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, segmenter = parser.parse_args().data.resolve(), Segmenter()
    scan, label = (data / f"pancreas/whole/{part}/nih_0001.nii.gz" for part in ("images", "labels"))
    with tempfile.TemporaryDirectory() as name:
        timed("`measure_mask`, from two files", partial(measure_mask, scan, label))
        files(segmenter, scan, data / "philips_ct.zip", Path(name))
        review(segmenter, scan, Path(name))
        rendering(data, Path(name))


if __name__ == "__main__":
    main()
