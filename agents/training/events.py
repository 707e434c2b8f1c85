"""TensorBoard's log of a run."""

import io
import time
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.logger import KVWriter
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cathgym.storage.output import writing_to

TENSORBOARD = "tensorboard"


class EventLog(KVWriter):
    """Stable-Baselines3's own writes on a thread, where a full disk prints a traceback and can hang the run."""

    def __init__(self, run: Path) -> None:
        self._path = run / TENSORBOARD / f"events.out.tfevents.{time.time_ns()}"
        with writing_to(self._path):
            self._path.parent.mkdir(exist_ok=True)
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        values = [
            Summary.Value(tag=name, simple_value=float(value))
            for name, value in key_values.items()
            if isinstance(value, int | float | np.number) and TENSORBOARD not in key_excluded[name]
        ]
        self._append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def _append(self, event: Event) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        with writing_to(self._path), self._path.open("ab") as file:
            file.write(record.getvalue())
