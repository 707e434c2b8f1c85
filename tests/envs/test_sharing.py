"""The user's own trackers and engines, alone and given to two environments at once."""

import threading

import gymnasium as gym
import numpy as np
import pytest

from cathgym import UserError
from cathgym.physics.rod.engine import RodEngine
from cathgym.trackers import Tracker

PHANTOM = "CathTrack-Phantom-v0"
FORWARD = np.array([1, 0.3, 0.5, 0], np.float32)


class Counter:
    """Reports how many frames it has seen."""

    def reset(self):
        self.frames = 0

    def update(self, frame):
        self.frames += 1
        return np.arange(12.0).reshape(2, 3, 2) + self.frames


@pytest.mark.parametrize(("role", "kind"), [("tracker", Counter), ("tracker", Tracker), ("engine", RodEngine)])
def test_one_object_in_two_live_envs_gives_what_two_objects_do(role, kind):
    def play(first, second):
        envs = [gym.make(PHANTOM, frame_size=256, **{role: part}) for part in (first, second)]
        seen = [envs[0].reset(seed=0)[0], envs[0].step(FORWARD)[0], envs[1].reset(seed=1)[0]]
        return seen + [env.step(FORWARD)[0] for _ in range(3) for env in envs]

    shared = kind()
    assert np.array_equal(play(shared, shared), play(kind(), kind()))


def test_a_tracker_that_cannot_be_copied_serves_one_env_at_a_time():
    tracker = Counter()
    tracker.lock = threading.Lock()
    first, second = (gym.make(PHANTOM, frame_size=128, tracker=tracker) for _ in range(2))
    for env in (first, second, first):
        env.reset(seed=0)
        env.step(FORWARD)
        assert tracker.frames == 2
    with pytest.raises(UserError, match="Counter, which cannot be copied"):
        second.step(FORWARD)


def test_an_engine_may_be_an_object_or_a_class():
    envs = [gym.make(PHANTOM, observation="true", engine=engine) for engine in ("rod", RodEngine(), RodEngine)]
    named, *given = ([env.reset(seed=0)[0], env.step(FORWARD)[0]] for env in envs)
    assert all(np.array_equal(named, run) for run in given)
    assert [env.unwrapped.engine_name for env in envs] == ["rod", "RodEngine", "RodEngine"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda engine: 1 / 0, "raised ZeroDivisionError"),
        (lambda engine: engine.inserted_mm.fill(np.nan), "NaN or infinity in inserted_mm"),
        (lambda engine: engine.arc_mm.fill(0), "increasing"),
        (lambda engine: setattr(engine, "nodes_mm", engine.nodes_mm[:, :2]), "nodes_mm of shape"),
        (lambda engine: delattr(engine, "tip_force_n"), "no numbers for tip_force_n"),
    ],
)
def test_a_faulty_engine_is_named(fault, cause):
    class Faulty(RodEngine):
        def reset(self, *start):
            super().reset(*start)
            fault(self)

    with pytest.raises(UserError, match=f"engine Faulty .*{cause}"):
        gym.make(PHANTOM, observation="true", engine=Faulty).reset()
