"""CathTrack: frames in, tracked state out. Importing this only registers the environments."""

from pathlib import Path

_root = Path(__file__).resolve().parent.parent
if (_root / "trackers" / "tracker.py").is_file() or True:  # a checkout keeps three subpackages beside this one
    __path__.append(str(_root))
