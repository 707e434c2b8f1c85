"""A policy's episodes on a testbed, real or virtual."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.evaluation.labels import label_of
from cathgym.agents.evaluation.statistics import success_summary
from cathgym.agents.policies import Policy, StoredPolicy
from cathgym.errors import UserError
from cathgym.testbed.virtual.client import VirtualTestbed

TESTBED = "CathTrack-Testbed-v0"
POLICY_SETTINGS = ("roadmap", "devices", "point_spacing_mm")  # a policy's other settings are the simulator's


def run_trials(
    policy: Policy,
    config: str,
    seeds: range,
    virtual: VirtualTestbed | None = None,
    target: tuple[str, float] | None = None,
    home: bool = False,
    watch: Callable[[np.ndarray], None] | None = None,
    name: str | None = None,
    **tracking: Any,
) -> dict[str, Any]:
    """On a real rig a stop ends the run. On the virtual one an operator clears it and puts the devices back.

    `name` is the policy's, for the recordings. `tracking` is the user's `tracker` or `segmenter`.
    """
    outcomes: list[bool] = []
    held = Counter[str]()
    stops, latencies, periods, recordings = [], [], [], []
    settings = {name: value for name, value in policy.env_settings.items() if name in POLICY_SETTINGS} | tracking
    with gym.make(f"cathgym:{TESTBED}", config=config, disable_env_checker=True, **settings) as env:
        rig: Any = env.unwrapped
        env.set_wrapper_attr("policy_name", name)
        if isinstance(policy, StoredPolicy):  # before anything opens
            policy.check_anatomy(rig.scenario)
        if target:
            rig.scenario.choose_target(target, rig.np_random)  # a wrong one is named before anything opens
        for seed in seeds:
            options: dict[str, Any] = {"target": target} if target else {}
            options |= (
                {"target": virtual.place(seed, target), "clear_stop": True}
                if virtual
                else {"home": home and seed > seeds[0]}
            )
            try:
                observation, info = env.reset(seed=seed, options=options)
                policy.start(env, seed)
                times, done = [], bool(info["stop_reason"])
                while not done:
                    observation, _, arrived, truncated, info = env.step(policy(observation, info))
                    done = arrived or truncated
                    latencies.append(rig.latency_s)
                    times.append(info["time_s"])
                    held[info["held"]] += 1
                    if watch:
                        watch(env.get_wrapper_attr("overlay")())
            except KeyboardInterrupt:
                rig.stop("interrupted")
                raise
            except UserError as error:
                rig.stop(str(error))  # the recording then says why it ends
                if not outcomes:
                    raise
                finished = f"{len(outcomes)} episode(s) finished, with {sum(outcomes)} success(es)"
                raise UserError(f"{error}. {finished}: see {rig.config.recordings}") from error
            periods += np.diff(times).tolist()
            outcomes.append(virtual.ask("truth")["arrived"] if virtual else info["is_success"])
            recordings.append(str(env.get_wrapper_attr("recording")))
            if info["stop_reason"]:
                stops.append({"seed": seed, "reason": info["stop_reason"]})
                if not virtual:
                    break
    return success_summary(outcomes) | {
        "judged_by": "truth" if virtual else "tracker",
        "env": TESTBED,
        "scenario": rig.scenario.name,
        "tracker": label_of(tracking.get("tracker", "bundled")),
        "segmenter": None if "tracker" in tracking else label_of(tracking.get("segmenter", rig.config.segmenter)),
        "observation": "tracked",
        "engine": "pymunk" if virtual else "testbed",
        "imaging": "camera",
        "stops": stops,
        "held": {reason: count / held.total() for reason, count in held.most_common() if reason},
        "latency_p95_ms": 1000 * float(np.percentile(latencies, 95)) if latencies else None,
        "control_hz": 1 / float(np.mean(periods)) if periods else None,
        "recordings": recordings,
    }
