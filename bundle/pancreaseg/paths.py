"""Where the bundle's configs and starter weights are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# In a wheel they are inside the package, in an exported bundle beside it, in a checkout two levels up.
BUNDLE_ROOT = next(root for root in (PACKAGE, *PACKAGE.parents[:2]) if (root / "configs" / "presets").is_dir())
CONFIGS = BUNDLE_ROOT / "configs"
STARTER_MODEL = BUNDLE_ROOT / "models"


def model_folder(name: str | Path) -> Path:
    """`starter` is the starter weights, unless there is a folder of that name here."""
    return STARTER_MODEL if str(name) == "starter" and not Path(name).is_dir() else Path(str(name))
