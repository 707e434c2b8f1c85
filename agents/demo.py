"""A policy, filmed."""

from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any

from cathgym.agents.evaluation.episodes import evaluation_env, play
from cathgym.agents.evaluation.labels import label_of, setting_used
from cathgym.agents.evaluation.statistics import summarise
from cathgym.agents.policies import load_policy
from cathgym.agents.run_scenario import env_and_settings
from cathgym.envs.observation import CONTROL_HZ
from cathgym.errors import UserError
from cathgym.storage.claims import check_output
from cathgym.storage.folders import filling, locked
from cathgym.trackers.io.writers import filming

FILMS = ("demo.mp4", "demo.gif")
DEMO = "demo"  # the kind that they are marked as


def record_demo(
    policy: Any, env_id: str | None, settings: dict[str, Any], seeds: range, out: Path, vecnormalize: Any = None
) -> dict[str, Any]:
    """If the user's code fails after the first episode, the film up to there is kept."""
    env_id, settings = env_and_settings([policy], env_id, settings)
    loaded, clock = load_policy(policy, env_id, vecnormalize=vecnormalize), count(0, 1 / CONTROL_HZ)
    episodes, failure = [], None
    with closing(evaluation_env(loaded, env_id, settings | {"render_mode": "rgb_array"})) as env, ExitStack() as stack:
        stack.enter_context(locked(out))
        for name in FILMS:
            check_output(out / name, DEMO)
        draft = stack.enter_context(filling(out))
        movies = [stack.enter_context(filming(draft / name, DEMO)) for name in FILMS]

        def film(info: dict[str, Any]) -> None:
            image: Any = env.render()
            time_s = next(clock)
            for movie in movies:
                movie.add(image, time_s)

        try:
            for seed in seeds:
                episodes.append(play(env, loaded, seed, film))
        except UserError as error:
            if not episodes:
                raise
            failure = error
    if failure:
        raise UserError(f"{failure}. The film up to there is {out / FILMS[0]}") from failure
    return (
        summarise(episodes) | setting_used(env, env_id, loaded.env_settings | settings) | {"policy": label_of(policy)}
    )
