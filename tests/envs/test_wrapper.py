import cv2
import gymnasium as gym
import numpy as np
import pytest
from drawn import DrawnEnv
from gymnasium.spaces import Box, Dict, Discrete

from cathgym import Calibration, TrackedObservation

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


class Foreign(DrawnEnv):
    """Takes any action, and adds the next of `infos` to each info."""

    devices = ("cuda:0",)

    def __init__(self, action_space=None, infos=()):
        super().__init__()
        self.action_space, self.infos = action_space or self.action_space, iter(infos)

    def step(self, action):
        return super().step(FORWARD)

    def _observe(self):
        frame, info = super()._observe()
        return frame, info | next(self.infos, {})


class Panning(DrawnEnv):
    """Each step's view is moved and zoomed, and its calibration undoes that."""

    def __init__(self, views):
        super().__init__()
        self.views = iter(views)

    def _observe(self):
        frame, info = super()._observe()
        zoom, x, y = next(self.views)
        view = np.array([[zoom, 0, x], [0, zoom, y], [0, 0, 1]], float)
        frame = cv2.warpAffine(frame, view[:2], (400, 300), borderValue=self.colours[0])
        return frame, info | {"calibration": np.diag([0.4, 0.4, 1]) @ np.linalg.inv(view)}


@pytest.mark.parametrize(
    ("space", "action", "seen"),
    [
        (Box(-50, 50, (2,)), [35, 25], [0.7, 0.5]),
        (Box(np.float32([0, 2]), np.float32([0.01, 2])), [0.5, 2], [1, 0]),
        (Box(-np.inf, np.inf, (3,)), [0.5, 35, -25], [0.5, 1 + np.log(35), -1 - np.log(25)]),
        (Discrete(3, start=1), 2, [0, 1, 0]),
        (Dict({"axis": Discrete(2), "speed": Box(0, 40, (1,))}), {"axis": 1, "speed": [10]}, [0, 1, -0.5]),
    ],
)
def test_actions_are_scaled_by_their_space(space, action, seen):
    env = wrap(Foreign(space))
    env.reset()
    observation, *_, info = env.step(action)
    assert observation[env.layout["actions"]][: len(seen)] == pytest.approx(seen) and info["found"].all()


@pytest.mark.parametrize(
    ("settings", "infos"), [({"control_hz": 30}, []), ({}, [{"time_s": 1e9 + step / 30} for step in range(4)])]
)
def test_ages_follow_the_control_rate(settings, infos):
    env = wrap(Foreign(infos=infos), **settings)
    env.reset()
    env.unwrapped.blank = True
    assert [env.step(FORWARD)[0] for _ in range(3)][-1][env.layout["age"]] == pytest.approx([0.1, 0.1], abs=1e-5)


def test_target_and_route_are_read_where_they_change():
    first, second = ({"target_px": (x, 50), "route_mm": [(x, 100), (x, 0)]} for x in (100, 200))
    env = wrap(Foreign(infos=[first, {}, second, {}]), target_px=None, roadmap=True)
    steps = [env.reset(), *(env.step(FORWARD) for _ in range(3))]
    assert [100 * step[0][env.layout["target"]][0] for step in steps] == pytest.approx([40, 40, 80, 80])
    route_x = [25 * step[0][env.layout["roadmap"]][0] + step[-1]["points_mm"][0, 0, 0] for step in steps]
    assert route_x == pytest.approx([100, 100, 200, 200])


@pytest.mark.parametrize(
    "views",
    [
        [(1, 3 * step, 2 * step) for step in range(16)],
        [(1, 0, 0)] * 8 + [(1, -90, 10)] * 8,
        [(1, 0, 0)] * 8 + [(1.5, -100, -140)] * 8,
    ],
    ids=["pan", "jump", "zoom"],
)
def test_a_moving_view_leaves_tips_and_target_where_they_are(views):
    env = wrap(Panning(views), mm_per_px=None)
    env.reset()
    for _ in views[1:]:
        observation, *_, info = env.step(FORWARD)
        assert info["found"].all() and info["points_mm"][:, 0] == pytest.approx(0.4 * info["tips_px"], abs=1.6)
        assert observation[env.layout["target"]] == pytest.approx([0.4, 0.2])


def test_a_plain_scale_can_be_stored(tmp_path):
    (tmp_path / "scale.toml").write_text(Calibration.scale(0.4).toml())
    stored = wrap(DrawnEnv(), mm_per_px=None, calibration=str(tmp_path / "scale.toml"))
    assert np.array_equal(stored.reset()[0], wrap(DrawnEnv()).reset()[0])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wrap(gym.make("CartPole-v1")), "image"),
        (lambda: wrap(DrawnEnv(key="camera"), key="xray"), "camera"),
        (lambda: wrap(DrawnEnv(), mm_per_px=None).reset(), "mm_per_px"),
        (lambda: wrap(DrawnEnv(), target_px=None).reset(), "target_px"),
        (lambda: wrap(DrawnEnv(), roadmap=True).reset(), "route_mm"),
        (lambda: wrap(DrawnEnv(), calibration=np.eye(3)), "not both"),
        (lambda: wrap(DrawnEnv(), control_hz=0), "control_hz"),
        (lambda: wrap(Foreign(infos=[{"time_s": np.nan}])).reset(), "time_s"),
        (lambda: wrap(Foreign(infos=[{"target_px": "left"}]), target_px=None).reset(), "target_px is a pixel"),
        (lambda: wrap(Foreign(infos=[{"route_mm": [(0, 0)]}]), roadmap=True).reset(), "two or more"),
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
