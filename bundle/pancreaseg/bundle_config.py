"""Between the bundle's configs and the code: loading them, checking overrides, and running a workflow."""

import difflib
import inspect
import re
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from monai.bundle import ConfigParser

from pancreaseg import ranks
from pancreaseg.errors import InputError, one_line_exit, unwrapped
from pancreaseg.paths import CONFIGS


def load_config(name: str, **overrides: Any) -> ConfigParser:
    """A shipped config, with overrides."""
    return configured(ConfigParser.load_config_file(CONFIGS / name), **overrides)


def configured(config: dict[str, Any], **overrides: Any) -> ConfigParser:
    """Overrides are taken as values, so a path that starts with $ or @ is never evaluated. None leaves the default."""
    parser = ConfigParser(config)
    for key, value in overrides.items():
        if value is not None:
            assign(parser, key, value)
    return parser


class _Literal:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Literal":
        return self

    def __call__(self) -> Any:
        return self.value


def assign(parser: ConfigParser, key: str, value: Any) -> None:
    """Set an id to an object, which the parser then neither copies nor evaluates."""
    parser[key] = {"_target_": _Literal(value)}
    parser.ref_resolver.reset()


def resolve(parser: ConfigParser, key: str) -> Any:
    with unwrapped():
        return parser.get_parsed_content(key)


def _calling_parser() -> ConfigParser:
    """The parser that is evaluating the caller. MONAI gives an expression no other way to see the overrides."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(parser := frame.f_locals.get("self"), ConfigParser):
            return parser
        frame = frame.f_back
    raise RuntimeError("this function is for use in a bundle config")


def _ids(config: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        yield prefix + key
        if isinstance(value, dict) and "_target_" not in value and key != "_meta_":
            yield from _ids(value, f"{prefix}{key}#")


def _check_overrides(config: dict[str, Any], shipped: str) -> None:
    """MONAI accepts any override. Refuse one that is neither ours nor referred to by the user's own config."""
    defaults = ConfigParser.load_config_file(CONFIGS / shipped)
    known = set(_ids(defaults))
    for key, value in config.items():  # on the command line, `false` is a word, and any word is true
        if isinstance(defaults.get(key), bool) and isinstance(value, str) and not value.startswith(("$", "@")):
            raise InputError(f"--{key} must be True or False, not {value}")
    used = set(re.findall(r"[@%]([\w#]+)", str(config).replace("::", "#"))) | {"_meta_", "initialize", "finalize"}
    for key in _ids(config):
        if key not in known and not any(f"{reference}#".startswith(f"{key}#") for reference in used):
            near = difflib.get_close_matches(key, known, 1)
            raise InputError(f"unknown option --{key}" + (f"; did you mean --{near[0]}?" if near else ""))


def run(runner: str, shipped: str) -> Any:
    """What `python -m monai.bundle run` calls: check the overrides, then run the component with the id `runner`."""
    config = _calling_parser().get()
    parser = configured(dict(config), whole_config=config)
    with one_line_exit():
        _check_overrides(config, shipped)
        with ranks.process_group(resolve(parser, "chosen_device")) if parser.get("distributed") else nullcontext():
            return resolve(parser, runner).run()
