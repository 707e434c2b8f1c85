"""What episodes add up to. Every interval is at 95%."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

from cathgym.agents.evaluation.episodes import Episode
from cathgym.envs.task import RUPTURE_N

CONFIDENCE = 0.95


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The score interval of a proportion."""
    low, high = stats.binomtest(successes, trials).proportion_ci(CONFIDENCE, "wilson")
    return float(low), float(high)


def success_summary(outcomes: Sequence[bool]) -> dict[str, Any]:
    low, high = wilson(int(sum(outcomes)), len(outcomes))
    return {"episodes": len(outcomes), "success_rate": sum(outcomes) / len(outcomes), "ci_low": low, "ci_high": high}


def grouped(episodes: Sequence[Episode], key: Callable[[Episode], str]) -> dict[str, list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return dict(sorted(groups.items()))


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    def mean(name: str, weight: str | None = None) -> float:
        weights = [getattr(episode, weight) + 1e-9 for episode in episodes] if weight else None
        return float(np.average([getattr(episode, name) for episode in episodes], weights=weights))

    times = [episode.time_s for episode in episodes if episode.success]
    branches = grouped(episodes, lambda episode: episode.branch)
    return success_summary([episode.success for episode in episodes]) | {
        "time_s": float(np.mean(times)) if times else None,
        "path_ratio": mean("path_ratio"),
        "wall_force_n": mean("wall_force_n"),
        "tip_force_n": mean("tip_force_n"),
        "safe_success_rate": mean("safe_success"),
        "safe_tip_force_rate": float(np.mean([episode.tip_force_n < RUPTURE_N for episode in episodes])),
        "false_arrival_rate": mean("false_arrival"),
        "wire_error_mm": mean("wire_error_mm", "wire_frames"),
        "catheter_error_mm": None if episodes[0].catheter_error_mm is None else mean("catheter_error_mm", "frames"),
        "wire_lost": mean("wire_lost", "wire_frames"),
        "by_branch": {name: float(np.mean([e.success for e in group])) for name, group in branches.items()},
    }


def _estimate(values: Sequence[Any], least: float = 0.0, most: float = math.inf) -> dict[str, Any]:
    """A mean with Student's t interval, cut to the values that are possible. One value has no interval."""
    count = len(values)
    mean, low, high = float(np.mean(values)) if values else None, None, None
    if mean is not None and count > 1:
        half = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * np.std(values, ddof=1) / math.sqrt(count))
        low, high = max(mean - half, least), min(mean + half, most)
    return {"mean": mean, "ci_low": low, "ci_high": high, "n": count}


def _share(count: int, total: int) -> dict[str, Any]:
    low, high = wilson(count, total)
    return {"mean": count / total, "ci_low": low, "ci_high": high, "n": total}


def estimates(episodes: Sequence[Episode]) -> dict[str, dict[str, Any]]:
    """Each measure's `mean`, `ci_low`, `ci_high` and `n`. Time counts only the successes."""
    successes = [episode for episode in episodes if episode.success]
    return {
        "success": _share(len(successes), len(episodes)),
        "safe_success": _share(sum(episode.safe_success for episode in successes), len(episodes)),
        "time_s": _estimate([episode.time_s for episode in successes]),
        "path_ratio": _estimate([episode.path_ratio for episode in episodes], most=1.0),
        "wall_force_n": _estimate([episode.wall_force_n for episode in episodes]),
        "tip_force_n": _estimate([episode.tip_force_n for episode in episodes]),
        "return": _estimate([episode.episode_return for episode in episodes], least=-math.inf),
    }
