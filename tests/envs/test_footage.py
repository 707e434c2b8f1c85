import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from footage import levels, write_dicom, write_video
from PIL import Image

from cathgym.errors import UserError

STILL = np.zeros(4, np.float32)


def make(source, **settings):
    return gym.make("CathTrack-Video-v0", source=str(source), entry="bottom", **settings)


def play(env):
    infos, over = [], False
    while not over:
        *_, over, info = env.step(STILL)
        infos.append(info)
    return infos


@pytest.mark.parametrize(("given", "scale"), [(None, [0.4, 0.2]), (0.3, [0.6, 0.3])])
def test_each_axis_has_its_own_scale(tmp_path, given, scale):
    with pytest.warns(UserWarning, match="not square"):
        env = make(write_dicom(tmp_path / "a.dcm", levels(9), PixelSpacing=[0.2, 0.4]), mm_per_px=given)
    env.reset()
    assert env.get_wrapper_attr("calibration").to_mm([1, 1]) == pytest.approx(scale)


def test_a_bare_stream_plays_to_its_end_and_its_note_is_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="no timestamps"):
        env = make(write_video(tmp_path / "a.h264", levels(*range(9))), fps=15, mm_per_px=0.4)
    env.reset()
    assert [info["frame"] for info in play(env)] == [2, 4, 6, 8]


@pytest.mark.filterwarnings("ignore:.*differ in size")
@pytest.mark.parametrize("scale", [{"mm_per_px": 0.4}, {"calibration": np.eye(3)}])
def test_frames_of_mixed_sizes_are_refused(tmp_path, scale):
    for index, side in enumerate((32, 32, 32, 64)):
        Image.new("L", (side, side)).save(tmp_path / f"{index}.png")
    env = make(tmp_path, fps=7.5, **scale)
    env.reset()
    with pytest.raises(UserError, match="size"):
        play(env)


def test_a_copy_plays_on_from_the_same_frame(video):
    env = make(video, mm_per_px=0.4)
    env.reset()
    env.step(STILL)
    clones = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    rest = [info["points_mm"] for info in play(env)]
    for clone in clones:
        assert np.array_equal([info["points_mm"] for info in play(clone)], rest)
