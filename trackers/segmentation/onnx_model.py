"""An ONNX model on one thread: windows are too small to share, and workers each take a core."""

import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError


@lru_cache(maxsize=4)
def _open(path: Path, content: bytes) -> Any:
    # onnxruntime reports usage unless told not to before it loads, and this product sees patient images.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # An exporter may have put the weights in a file beside the model.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel:
    """It keeps the file's content, so that it can be copied and pickled."""

    def __init__(self, path: Path) -> None:
        self._path, self._content = path.resolve(), path.read_bytes()
        try:
            first = self._session.get_inputs()[0]
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"{path} is not a usable ONNX model ({type(error).__name__})") from None
        self.input_name, self.input_type = first.name, first.type
        self.input_shape = [size if isinstance(size, int) else None for size in first.shape]

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self.input_name: batch})[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @cached_property
    def _session(self) -> Any:
        return _open(self._path, self._content)
