import gymnasium as gym
import numpy as np
import pytest
from drawn import DrawnEnv

from cathgym import TrackedObservation

FORWARD = np.array([1, 0], np.float32)
PALETTES = {
    "dark on light": ((235, 225, 200), (200, 120, 110), (20, 60, 160), (30, 30, 30)),
    "bright on dark": ((10, 10, 30), (70, 20, 20), (90, 220, 255), (255, 255, 120)),
    "as bright as the vessel": ((240, 240, 240), (60, 170, 60), (255, 70, 70), (255, 60, 130)),
    "one of each": ((200, 200, 200), (120, 120, 120), (10, 10, 90), (255, 255, 255)),
}


def wrap(env, **settings):
    return TrackedObservation(env, **{"mm_per_px": 0.4, "entry": "bottom", "target_px": (100, 50)} | settings)


@pytest.mark.parametrize("palette", PALETTES)
def test_tracks_an_env_drawn_by_other_code(palette):
    env = wrap(DrawnEnv(PALETTES[palette]))
    infos = [env.reset()[1], *(env.step(FORWARD)[4] for _ in range(45))]
    errors = np.array([np.linalg.norm(i["points_mm"][:, 0] / 0.4 - i["tips_px"], axis=1) for i in infos])
    assert ((errors <= 4) & [info["found"] for info in infos]).mean() >= 0.95


def test_a_lost_device_holds_its_place_and_nothing_crosses_a_reset():
    env = wrap(DrawnEnv(key="camera"))
    first = env.reset()[0]
    seen = env.step(FORWARD)[4]["points_mm"]
    env.unwrapped.blank = True
    observation, *_, info = env.step(FORWARD)
    assert not info["found"].any() and np.array_equal(info["points_mm"], seen)
    assert observation[env.layout["actions"]].tolist() == [1, 0, 1, 0, 0, 0]
    env.unwrapped.blank = False
    assert np.array_equal(env.reset()[0], first)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wrap(gym.make("CartPole-v1")), "image"),
        (lambda: wrap(DrawnEnv(key="camera"), key="xray"), "camera"),
        (lambda: wrap(DrawnEnv(), mm_per_px=None).reset(), "mm_per_px"),
        (lambda: wrap(DrawnEnv(), target_px=None).reset(), "target_px"),
        (lambda: wrap(DrawnEnv(), roadmap=True).reset(), "route_mm"),
        (lambda: wrap(DrawnEnv(), calibration=np.eye(3)), "not both"),
    ],
)
def test_names_what_is_missing(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_video_is_resampled_to_the_control_rate(video, clip):
    env = gym.make("CathTrack-Video-v0", source=str(video), mm_per_px=0.4, entry="bottom", target_px=[9, 9])
    env.reset()
    steps = [env.step(np.zeros(4, np.float32)) for _ in range(5)]
    assert [(step[4]["frame"], step[3]) for step in steps] == [
        (2, False),
        (4, False),
        (6, False),
        (8, False),
        (10, True),
    ]
    assert steps[-1][4]["points_mm"] == pytest.approx(clip[1][10] * 0.4, abs=0.8)
