import json
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import yaml

from pancreaseg.apps.cli import main

ROOT = Path(__file__).parents[1]
TINY_NETWORK = {"widths": [8, 16], "patch": [32, 32], "batch": 4, "steps": 6}


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def voxels(image):
    return np.asanyarray((image if hasattr(image, "dataobj") else nib.load(image)).dataobj)


def as_ras(mask, affine):
    return nib.apply_orientation(mask, nib.io_orientation(affine))


def cli(*arguments):
    main([str(argument) for argument in arguments])


def refusal(capsys, *arguments):
    """What a command that must fail says on standard error."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as caught:
        cli(*arguments)
    assert caught.value.code
    message = capsys.readouterr().err + (caught.value.code if isinstance(caught.value.code, str) else "")
    assert len(message.strip().splitlines()) == 1, message
    return message


def python(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert not check or done.returncode == 0, done.stdout[-1500:] + done.stderr[-3000:]
    return done


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stages(run):
    return json.loads((run / "run.json").read_text())["stages"]


def tiny_preset(folder, **changes):
    """A preset that trains in a moment, for tests of the workflow and not of what it learns."""
    content = {"coarse": TINY_NETWORK, "refiner": TINY_NETWORK, "shape": {"enabled": False}, "training": {"rounds": 0}}
    for key, value in changes.items():
        content[key] = {**content.get(key, {}), **value} if isinstance(value, dict) else value
    (folder / "tiny.yaml").write_text(yaml.safe_dump(content))
    return folder / "tiny.yaml"
