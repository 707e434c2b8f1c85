"""Digests tell changed code from the same code, in any process."""

import os
import subprocess
import sys

import numpy as np

MINE = """
import logging, threading
import numpy as np
import helper
from cathgym.trackers import Tracker

class Mine:
    __slots__ = ("inner", "log", "lock", "rng", "names", "weights")

    def __init__(self):
        self.inner, self.log, self.lock = Tracker(), logging.getLogger(), threading.Lock()
        self.rng, self.names, self.weights = np.random.default_rng(), {"a", "b", "c"}, np.load("weights.npy")

    def update(self, frame):
        return helper.shift(frame)
"""
HELPER = "import functools\n@functools.cache\ndef shift(frame): return frame + 1\n"
SCRIPT = """
import importlib, sys
import numpy as np
from cathgym.agents.fingerprint import setting_digest

print(setting_digest("tracker", "mine.py:Mine"))
if len(sys.argv) > 1:
    np.save("weights.npy", np.zeros(3))
    print(setting_digest("tracker", "mine.py:Mine"))
    open("helper.py", "w").write(sys.argv[1])
    importlib.reload(sys.modules["helper"])
    print(setting_digest("tracker", "mine.py:Mine"))
"""


def test_a_digest_holds_across_processes_and_follows_weights_and_imports(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "helper.py").write_text(HELPER)
    np.save(tmp_path / "weights.npy", np.ones(3))

    def digests(hash_seed, *edit):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, *edit], cwd=tmp_path, env=environment).split()

    (first,) = digests("1")
    again, *changed = digests("2", HELPER.replace("+ 1", "+ 20"))
    assert again == first and len({first, *changed}) == 3
