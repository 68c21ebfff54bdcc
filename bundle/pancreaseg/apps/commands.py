"""What each command does: its quick checks, and then a bundle workflow or one call. Imports wait for the checks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pancreaseg.apps.startup import quick_imports
from pancreaseg.errors import InputError


def _run(config: str, runner: str, **overrides: Any) -> Any:
    from pancreaseg.bundle_config import load_config, resolve

    return resolve(load_config(config, **overrides), runner).run()


def segment(
    inputs: list[Path],
    output: Path,
    model: Path | None,
    device: str | None,
    until: str,
    series: str | None,
    manifest: Path | None,
    identify: bool,
    **extras: bool,
) -> None:
    with quick_imports():
        from pancreaseg.io.cohort import find_cohort_jobs
        from pancreaseg.results.folder import OutputFolder

    jobs = find_cohort_jobs(inputs, output, series, manifest)
    OutputFolder(output).check(jobs, [kind for kind, wanted in extras.items() if wanted])
    jobs = [jobs[0].read_ahead()] if len(jobs) == 1 else jobs
    with quick_imports():
        import monai.bundle  # noqa: F401
    _run(
        "inference.yaml",
        "evaluator",
        jobs=jobs,
        output_dir=output,
        model_dir=model,
        device=device,
        until=until,
        identify=identify,
        **extras,
    )


def measure(
    scans: Path | None,
    masks: Path,
    output: Path,
    label: list[int | str] | None,
    series: str | None,
    manifest: Path | None,
    identify: bool,
    **extras: bool,
) -> None:
    from pancreaseg.data.masks import MaskSet
    from pancreaseg.io.cohort import find_cohort_jobs

    jobs = find_cohort_jobs(scans, output, series, manifest)
    given = MaskSet.at(masks, picks=label)
    from pancreaseg.results.folder import OutputFolder
    from pancreaseg.results.given import measure_folder

    measure_folder(jobs, given, OutputFolder(output), [kind for kind, wanted in extras.items() if wanted], identify)


def review(folder: Path, scans: list[Path] | None, model: Path | None, device: str | None, port: int) -> None:
    from pancreaseg.io.jobs import find_jobs
    from pancreaseg.results.folder import OutputFolder

    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    output, jobs = OutputFolder(folder.absolute()), find_jobs(scans, folder)
    output.check()
    output.recover()
    if not any(output.reports()):
        raise InputError(f"{folder}: holds no result; give the --output folder of segment or measure")
    output.summarise([])
    from pancreaseg.apps.review.server import serve

    serve(output, jobs, model, device, port)


def versions(output: Path, case: str) -> None:
    from pancreaseg.results.restore import list_versions

    for version in list_versions(output, case):
        model = f"model {version.model_version}" if version.model_version else None
        details = [version.mask_source, model, version.verdict, "current" if version.is_current else None]
        print(f"{version.number}: {version.volume_ml:.1f} mL ({', '.join(dict.fromkeys(filter(None, details)))})")


def restore(output: Path, case: str, to: int | None) -> None:
    from pancreaseg.results.restore import restore_version

    version = restore_version(output, case, to)
    print(f"{case}: restored version {version.number}, {version.volume_ml:.1f} mL ({version.mask_source})")


def plan(dataset: Path, output: Path, manifest: Path | None = None, **options: Any) -> None:
    from pancreaseg.data.dataset import read_dataset

    cases = read_dataset(dataset, manifest, output)
    from pancreaseg.training.planning import Request, plan_run

    plan_run(cases, output, Request(**options))
    print(f"Planned {len(cases.training)} cases. Read or edit {output / 'plan.json'}, then train with the same output.")


def train(dataset: Path, output: Path, **options: Any) -> None:
    _run("train.yaml", "workflow", dataset_dir=dataset, output_dir=output, **options)


def crossvalidate(dataset: Path, output: Path, **options: Any) -> None:
    from pancreaseg.experiments.crossvalidation import crossvalidate

    crossvalidate(dataset, output, **options)


def evaluate(
    predictions: Path, labels: Path, output: Path, images: Path | None, against: Path | None, **options: Any
) -> None:
    folders = {"predictions_dir": predictions, "labels_dir": labels, "images_dir": images, "against_dir": against}
    for path in filter(None, folders.values()):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    _run("evaluate.yaml", "evaluator", output_dir=output, **folders, **options)


def download(collection: str, output: Path, url: str | None, dicom: Path | None, labels: Path | None) -> None:
    if collection == "nih" and not (dicom and labels):
        raise InputError(
            "nih needs --dicom and --labels, downloaded from The Cancer Imaging Archive; see docs/training.md"
        )
    from pancreaseg.data import public_data

    folder = public_data.pair_nih(dicom, labels, output) if dicom and labels else public_data.fetch_task07(output, url)
    print(f"Ready: pancreaseg train {folder} --output RUN")


def demo(run_command: Callable[[Sequence[str]], None], output: Path, device: str | None) -> None:
    from pancreaseg.apps.demo import run_demo

    run_demo(run_command, output, device)


def export(output: Path, model: Path | None, onnx: bool, with_shapes: bool, without_shapes: bool) -> None:
    from pancreaseg.apps.export import export_bundle

    print(f"Wrote {export_bundle(output, model, onnx, without_shapes, with_shapes)}")


def serve(studies: Path, model: Path | None, device: str | None, port: int) -> None:
    if not studies.is_dir():
        raise InputError(f"{studies}: no such folder")
    from pancreaseg.apps.label.server import serve

    serve(studies, model, device, port)
