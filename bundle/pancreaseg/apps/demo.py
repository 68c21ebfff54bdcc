"""The whole product on phantoms, through its own commands."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from pancreaseg.data.phantom import write_dataset
from pancreaseg.errors import InputError

NOTICE = "These are PHANTOMS, not patients. The scores show that the code works, and say nothing of accuracy on CT."


def run_demo(run_command: Callable[[Sequence[str]], None], output: Path, device: str | None) -> None:
    data, model, masks = output / "phantoms", output / "model", output / "masks"
    if not (data / "dataset.json").exists():
        if output.is_dir() and any(path != data for path in output.iterdir()):
            raise InputError(f"{output}: is not empty; choose another output folder for the demo")
        write_dataset(data, training=9, validation=3)
    print(NOTICE)
    on = ["--device", device] if device else []
    for step in (
        ["plan", data, "--output", model, "--preset", "demo"],
        ["train", data, "--output", model, *on],
        ["segment", data / "validation/images", "--output", masks, "--model", model, "--preview", *on],
        ["evaluate", masks, data / "validation/labels", "--output", output / "evaluation"],
    ):
        arguments = list(map(str, step))
        print(f"\n$ pancreaseg {shlex.join(arguments)}", flush=True)
        run_command(arguments)
    print(f"\n{NOTICE}")
