"""Somewhere for numba and matplotlib to cache, when neither the installation nor the home can be written."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def _is_writable(folder: Path) -> bool:
    """Or else could be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _in_home(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{usual}")).absolute()


def provide_caches(compiled_beside: Path) -> None:
    """Worker processes inherit them. They are private and temporary, since numba loads its cache as a pickle."""
    cache, config = _in_home("XDG_CACHE_HOME", ".cache"), _in_home("XDG_CONFIG_HOME", ".config")
    has_place = {
        "NUMBA_CACHE_DIR": _is_writable(compiled_beside / "__pycache__") or _is_writable(cache / "numba"),
        "MPLCONFIGDIR": _is_writable(config / "matplotlib") and _is_writable(cache / "matplotlib"),
    }
    for variable in (name for name, found in has_place.items() if not found and not os.environ.get(name)):
        os.environ[variable] = tempfile.mkdtemp(prefix="cathgym-")
        atexit.register(shutil.rmtree, os.environ[variable], ignore_errors=True)
        if "numba" in sys.modules:
            sys.modules["numba"].core.config.reload_config()
