"""The bundled policy, filmed."""

from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any

from cathgym.agents.evaluation.episodes import evaluation_env, play, setting_used, summarise
from cathgym.agents.policies import load_policy
from cathgym.envs.observation import CONTROL_HZ
from cathgym.storage.output import replacing
from cathgym.trackers.io.writers import Movie


def record_demo(env_id: str, settings: dict[str, Any], seeds: range, out: Path) -> dict[str, Any]:
    policy, clock = load_policy("bundled", env_id), count(0, 1 / CONTROL_HZ)
    with closing(evaluation_env(policy, env_id, settings)) as env, ExitStack() as stack:
        drafts = [stack.enter_context(replacing(out / name)) for name in ("demo.mp4", "demo.gif")]
        movies = [stack.enter_context(closing(Movie(draft))) for draft in drafts]

        def film(info: dict[str, Any]) -> None:
            image, time_s = env.get_wrapper_attr("overlay")(), next(clock)
            for movie in movies:
                movie.add(image, time_s)

        episodes = [play(env, policy, seed, film) for seed in seeds]
    return summarise(episodes) | setting_used(env, settings) | {"policy": "bundled"}
