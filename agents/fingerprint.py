"""Digests of what a result depends on, so that results from other inputs are never taken for its own."""

import hashlib
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cathgym.agents.baselines import BASELINES
from cathgym.agents.policies import BUNDLED as BUNDLED_POLICIES
from cathgym.agents.policies import BundledStroke, Policy, StoredPolicy
from cathgym.envs.noise import FITTED, PAPER_ERRORS_MM
from cathgym.scenarios import Scenario, scenario_toml
from cathgym.scenarios.cohort import expanded, is_built_in
from cathgym.scenarios.phases import PHASES
from cathgym.storage.contents import DIGITS, file_digest, files_digest
from cathgym.storage.manifest import MANIFEST
from cathgym.trackers.segmentation.manifest import BUNDLED, ONNX, WEIGHTS
from cathgym.user_code import CODE_FORM, is_code, load_code

NAMING_SETTINGS = ("scenario", "noise", "tracker", "segmenter", "engine", "backgrounds")  # they may name files or code
BUNDLED_TRACKER = "bundled tracker"
STORED_SUFFIXES = (".json", ".safetensors", ".onnx")  # what counts in a segmenter's folder
LIBRARIES = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})
# Attributes of networks that differ between equal ones: modes, what training needs, and what the last episode left.
INCIDENTAL = {
    "training",
    "optimizer",
    "action_dist",
    "_memory",
    "_stacks",
    "_goals",
    "exploration_mat",
    "exploration_matrices",
}


def policy_digest(loaded: Policy) -> str:
    """Take it before the policy plays, which may change what it holds."""
    if baseline := next((name for name, kind in BASELINES.items() if type(loaded) is kind), None):
        return baseline
    if isinstance(loaded, BundledStroke):
        return files_digest([BUNDLED_POLICIES / phase / WEIGHTS for phase in PHASES])
    if isinstance(loaded, StoredPolicy):
        return file_digest(loaded.folder / WEIGHTS)
    return _digest(getattr(loaded, "policy", loaded))


def setting_digest(name: str, value: Any) -> str:
    """Of one of `NAMING_SETTINGS`: by contents, wherever they lie."""
    if isinstance(value, list | tuple):
        return (
            setting_digest(name, value[0])
            if len(value) == 1
            else _digest([setting_digest(name, item) for item in value])
        )
    if is_code(value):
        return _digest(load_code(value, name, f"It is named as {CODE_FORM}"))
    if isinstance(value, str | Path) and (files := _files_named(name, value)):
        return files_digest(files)
    return _digest(value)


def _files_named(name: str, value: str | Path) -> list[Path]:
    path = Path(value)
    if name == "backgrounds":
        from cathgym.imaging.backgrounds import list_backgrounds  # a run on state loads no OpenCV

        return [each.path for held_out in (False, True) for each in list_backgrounds(path, held_out)]
    if name == "scenario":
        return [Path(str(member)) for member in expanded(value) if not is_built_in(member)]
    if name == "noise":
        return [] if value in PAPER_ERRORS_MM else [FITTED if value == "fitted" else path]
    if name != "segmenter" or value == "bundled":
        return []
    if path.is_dir() or (path.name == ONNX and path.with_name(MANIFEST).is_file()):
        return _segmenter_files(path if path.is_dir() else path.parent)
    return [path, *(file for file in path.parent.iterdir() if file.name in (f"{path.name}.data", f"{path.name}_data"))]


def _segmenter_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in STORED_SUFFIXES and path.is_file())


def settings_digests(settings: dict[str, Any], on_pixels: bool) -> dict[str, str]:
    """With those of the bundled files that stand in for settings left open, since an upgrade changes them."""
    given = ({"noise": "fitted"} if settings.get("observation") == "noisy" else {}) | settings
    digests = {name: setting_digest(name, given[name]) for name in NAMING_SETTINGS if given.get(name) is not None}
    if on_pixels:  # even a user's segmenter or tracker may lean on the bundled judge
        digests[BUNDLED_TRACKER] = files_digest(_segmenter_files(BUNDLED))
    return digests


def _digest(value: Any) -> str:
    """A pickle would not do: it differs from one process to the next, and holds only the name of imported code."""
    digest, pending, seen = hashlib.sha256(), [value], {}
    while pending:
        item = pending.pop()
        if isinstance(item, bytes):
            digest.update(item)
        elif item is None or isinstance(item, str | int | float | np.generic | Path):
            digest.update(f"{item!r},".encode(errors="backslashreplace"))
        elif isinstance(item, tuple):  # Python shares equal tuples or not, as it likes
            pending += [len(item), *item]
        elif id(item) not in seen:
            seen[id(item)] = item  # kept alive, so that its id is not used again
            pending += _parts(item)
    return digest.hexdigest()[:DIGITS]


def _is_users(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return bool(file) and not str(file).startswith(LIBRARIES) and module.__name__.split(".")[0] != "cathgym"


def _parts(item: Any) -> Iterator[Any]:
    """What decides how a value behaves. The user's code counts by its contents, and a library's by its name."""
    torch = sys.modules.get("torch")
    if torch and isinstance(item, torch.Tensor):
        yield item.detach().cpu().to(torch.float64).numpy()
    elif isinstance(item, np.ndarray):
        yield from (item.shape, item.tolist() if item.dtype.hasobject else item.tobytes())
    elif isinstance(item, Scenario):
        yield scenario_toml(item)
    elif isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, list | deque):
        yield tuple(item)
    elif isinstance(item, set | frozenset):
        yield from sorted(map(_digest, item))
    elif isinstance(item, ModuleType | type | FunctionType | CodeType):
        yield from _code_parts(item)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, property | staticmethod | classmethod):
        yield item.fget if isinstance(item, property) else item.__func__
    else:
        yield from _object_parts(item)


def _code_parts(item: ModuleType | type | FunctionType | CodeType) -> Iterator[Any]:
    if isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names)
        return
    if not _is_users(item.__name__ if isinstance(item, ModuleType) else item.__module__):
        yield item.__name__
    elif isinstance(item, FunctionType):
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__, vars(item))
        yield [cell.cell_contents for cell in item.__closure__ or () if cell != CellType()]  # one may be empty
        yield {name: item.__globals__[name] for name in _names_in(item.__code__) if name in item.__globals__}
    else:
        members = sorted(vars(item).items())
        yield [(name, part) for name, part in members if not name.startswith("__") or isinstance(part, FunctionType)]
        yield getattr(item, "__bases__", ())


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _object_parts(item: Any) -> Iterator[Any]:
    kind = type(item)
    yield kind
    packages = {base.__module__.split(".")[0] for base in kind.__mro__}
    if "stable_baselines3" in packages and hasattr(item, "policy"):  # the rest of an algorithm is for training
        yield item.policy
    elif "onnxruntime" in packages:
        path = getattr(item, "_model_path", None)
        yield file_digest(Path(path)) if path else getattr(item, "_model_bytes", None)
    elif "__wrapped__" in getattr(item, "__dict__", ()):  # cached, or compiled by numba
        yield item.__wrapped__
    # The standard library's loggers, locks and files hold the state of the process, which says nothing of behaviour.
    elif not packages <= sys.stdlib_module_names or kind.__name__ in ("SimpleNamespace", "Namespace"):
        slots = {name: getattr(item, name, None) for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
        ignored = {"__dict__", "__weakref__", *(INCIDENTAL if packages & {"torch", "cathgym"} else ())}
        yield [pair for pair in sorted((getattr(item, "__dict__", {}) | slots).items()) if pair[0] not in ignored]
        if "torch" in packages and hasattr(item, "_modules"):  # TorchScript keeps its weights out of the attributes
            yield item.state_dict()
