"""The file from which a stopped training resumes."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from cathgym.errors import UserError
from cathgym.storage.output import write_whole

CHECKPOINT = "checkpoint.pt"


def write_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    packed = io.BytesIO()  # given a file, torch reports a full disk as a failed assertion
    torch.save(state, packed)
    write_whole(folder / CHECKPOINT, packed.getvalue())


def read_checkpoint(folder: Path, key: str) -> dict[str, Any] | None:
    """None if there is none. `key` is an entry that tells this training's checkpoints from any other."""
    path = folder / CHECKPOINT
    if not path.is_file():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        state = None
    if not isinstance(state, dict) or key not in state:
        raise UserError(f"{path} is damaged, or is not from this command: choose another --out")
    return state
