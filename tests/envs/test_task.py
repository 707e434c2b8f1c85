import gymnasium as gym
import numpy as np
import pytest

from cathgym import UserError
from cathgym.envs.task import Task
from cathgym.scenarios import Branch, Scenario, Target, VesselTree

PHANTOM = "CathTrack-Phantom-v0"
# Two thin branches end 4 mm apart, which is within the 5 mm of an arrival.
FORK = Scenario(
    "fork",
    VesselTree(
        [
            Branch("trunk", np.array([(0, 60, 0, 4), (0, 0, 0, 4.0)])),
            Branch("left", np.array([(0, 0, 0, 1), (-2, -10, 0, 1), (-2, -50, 0, 1.0)]), "trunk"),
            Branch("right", np.array([(0, 0, 0, 1), (2, -10, 0, 1), (2, -50, 0, 1.0)]), "trunk"),
        ]
    ),
    (Target(branch="left", from_mm=40, to_mm=40),),
)


def fork_task():
    node = FORK.node_at("left", 40)
    return Task(FORK, node, np.tile(FORK.tree.entry_mm, (2, 1))), FORK.tree.nodes_mm[node, :3]


def test_success_is_refused_in_the_wrong_branch():
    task, goal = fork_task()
    assert not task.judge(np.tile(np.add(goal, (4, 0, 0)), (2, 1)), 0.0, 0.0)[0] and task.left_mm > 70
    assert not task.judge(np.tile(np.add(goal, (0, 6, 0)), (2, 1)), 0.0, 0.0)[0]
    assert task.judge(np.tile(np.add(goal, (0, 4, 0)), (2, 1)), 0.0, 0.0)[0]


def test_the_arrival_bonus_is_paid_once():
    task, goal = fork_task()
    judged = [task.judge(np.tile(tip, (2, 1)), 0.0, 0.0) for tip in (goal, goal, FORK.tree.entry_mm, goal)]
    assert [(arrived, terms[-1]) for arrived, terms in judged] == [(True, 3), (True, 0), (False, 0), (True, 0)]


def test_wall_force_above_half_a_newton_costs_reward():
    env = gym.make(PHANTOM, observation="true", engine="rod")
    env.reset(seed=0)
    infos = [env.step(np.array([1, 0, 1, 0], np.float32))[4] for _ in range(80)]
    forces = np.array([info["wall_force_n"] for info in infos])
    assert forces.min() < 0.5 and forces.max() > 1
    assert [info["reward_force"] for info in infos] == pytest.approx(-0.05 * np.maximum(forces - 0.5, 0))


def test_reset_takes_a_target_for_one_episode():
    env = gym.make(PHANTOM, observation="true", scenario=FORK)
    drawn = env.reset(seed=1)[1]
    chosen = env.reset(seed=1, options={"target": ["right", np.float32(20)]})[1]
    assert chosen["target_mm"] == pytest.approx((2, -20), abs=1.3) and env.unwrapped.task.branch == "right"
    assert np.array_equal(chosen["true_points_mm"], drawn["true_points_mm"])
    assert np.array_equal(env.reset(options={"minari_autoseed": False})[1]["target_mm"], drawn["target_mm"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"goal": ("left", 20)}, "'goal' is unknown"),
        ({"target": ("middle", 20)}, "'fork'.*trunk, left, right"),
        ({"target": ("left", 200)}, "50.2 mm long"),
        ({"target": ("left", np.nan)}, "0 mm or more"),
        ({"target": "left"}, "a branch and the mm"),
        ({"target": (3.0, 4.0)}, "a branch and the mm"),
    ],
)
def test_a_bad_reset_option_is_named(options, cause):
    with pytest.raises(UserError, match=cause):
        gym.make(PHANTOM, observation="true", scenario=FORK).reset(options=options)
