"""A study's numbers: intervals, paired differences and the tracking budget."""

from typing import Any

import numpy as np

from cathgym.agents.evaluation.episodes import summarise, wilson
from cathgym.agents.study.conditions import BUDGETED, BY_NAME
from cathgym.agents.study.run import Results

TOLERATED_LOSS = 0.05
RESAMPLES = 2000


def _bootstrap(values: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the mean of (training seeds, episodes), resampling both."""
    rng = np.random.default_rng(0)
    seeds, episodes = (rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in values.shape)
    low, high = np.percentile(((seeds @ values) * episodes).sum(axis=1), [2.5, 97.5])
    return float(low), float(high)


def tabulate(results: Results) -> list[dict[str, Any]]:
    """One row for each policy and condition."""
    outcomes = {key: np.array([[e.success for e in run] for run in runs], float) for key, runs in results.items()}
    rows = []
    for (policy, sweep, level), runs in results.items():
        outcome = outcomes[policy, sweep, level]
        difference = outcome - outcomes[policy, BY_NAME[sweep].baseline, ""]
        row = summarise([episode for run in runs for episode in run])
        # Training seeds share their episodes, so they add no independent trials.
        row["ci_low"], row["ci_high"] = wilson(outcome.sum() / len(runs), outcome.shape[1])
        row |= {"policy": policy, "sweep": sweep, "level": level, "difference": float(difference.mean())}
        row |= {
            "difference_ci": _bootstrap(difference),
            "seeds_ci": _bootstrap(outcome) if len(runs) > 1 else None,
        }
        rows.append(row)
    return rows


def tracking_budget(rows: list[dict[str, Any]], policy: str) -> dict[str, str]:
    """For each kind of error, the largest level up to which success stays within 5 points of that on true state."""
    budget = {}
    for name, unit in BUDGETED.items():
        swept = [row for row in rows if (row["policy"], row["sweep"]) == (policy, name)]
        if swept:
            kept = next((i for i, row in enumerate(swept) if row["difference"] < -TOLERATED_LOSS - 1e-9), len(swept))
            level = swept[max(kept - 1, 0)]["level"]
            amount = f"{level:.0%} {unit}" if name == "dropout" else f"{level:g} {unit}"
            budget[name] = {0: "under ", len(swept): "at least "}.get(kept, "") + amount
    return budget
