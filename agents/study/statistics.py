"""A study's numbers: intervals, paired differences, the tracking budget and each tracker's cost."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from scipy import stats

from cathgym.agents.evaluation.statistics import CONFIDENCE, summarise, wilson
from cathgym.agents.study.conditions import BUDGETED, BY_NAME, Condition, Results

TOLERATED_LOSS = 0.05
RESAMPLES = 2000
Z = float(stats.norm.ppf((1 + CONFIDENCE) / 2))
# With fewer episodes, even losing none of them leaves room for the tolerated loss.
RESOLVING_EPISODES = next(n for n in count(1) if wilson(0, n)[1] <= TOLERATED_LOSS)
UNRESOLVED = "cannot be resolved"
BELOW, BEYOND = "under ", "at least "  # before a budget that lies outside the levels tested
Row = dict[str, Any]


def _bootstrap(values: np.ndarray) -> tuple[float, float]:
    """The interval of the mean of (training seeds, episodes), resampling both."""
    rng = np.random.default_rng(0)
    seeds, episodes = (rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in values.shape)
    low, high = np.quantile(((seeds @ values) * episodes).sum(axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def paired_interval(differences: np.ndarray) -> tuple[float, float]:
    """Of the mean of -1, 0 or 1 for each (training seed, episode).

    Agresti and Min's interval, which adds half an episode to each of the four pairs of outcomes. A bootstrap alone
    would claim certainty whenever no pair differs; it only widens this where training seeds disagree.
    """
    runs, pairs = len(differences), differences.shape[1] + 2
    net, differing = differences.sum() / runs, np.abs(differences).sum() / runs + 1
    half = Z * math.sqrt(differing - net**2 / pairs) / pairs
    ends = [net / pairs - half, net / pairs + half, *(_bootstrap(differences) if runs > 1 else ())]
    return max(float(min(ends)), -1.0), min(float(max(ends)), 1.0)


def tabulate(results: Results) -> list[Row]:
    """One row for each condition."""
    outcomes = {key: np.array([[e.success for e in run] for run in runs], float) for key, runs in results.items()}
    first_tracker = next((condition.tracker for condition in results if condition.tracker), "")

    def change(condition: Condition, reference: Condition) -> tuple[float, tuple[float, float] | None]:
        differences = outcomes[condition] - outcomes[reference]
        return float(differences.mean()), None if condition == reference else paired_interval(differences)

    rows = []
    for condition, runs in results.items():
        outcome, baseline = outcomes[condition], BY_NAME[condition.sweep].baseline
        row = summarise([episode for run in runs for episode in run]) | condition._asdict()
        # Training seeds share their episodes, so they add no independent trials.
        row["episodes"], successes = outcome.shape[1], outcome.sum() / len(runs)
        row["ci_low"] = wilson(math.floor(successes), row["episodes"])[0]
        row["ci_high"] = wilson(math.ceil(successes), row["episodes"])[1]
        row["seeds_ci"] = _bootstrap(outcome) if len(runs) > 1 else None
        reference = Condition(condition.policy, baseline, "", condition.tracker if baseline == "tracked" else "")
        row["difference"], row["difference_ci"] = change(condition, reference)
        if condition.sweep == "tracked":
            row["from_first"], row["from_first_ci"] = change(condition, condition._replace(tracker=first_tracker))
        rows.append(row)
    return rows


def on_true_state(rows: list[Row], policy: str) -> Row:
    return next(row for row in rows if (row["policy"], row["sweep"]) == (policy, "true"))


def why_unresolved(rows: list[Row], policy: str) -> str:
    """Empty if the episodes can show a loss of 5 points."""
    truth = on_true_state(rows, policy)
    if truth["episodes"] < RESOLVING_EPISODES:
        return f"a loss of 5 points takes {RESOLVING_EPISODES} episodes to rule out, not {truth['episodes']}"
    if truth["ci_low"] <= TOLERATED_LOSS:
        return f"with {truth['success_rate']:.0%} success on true state, there may not be 5 points to lose"
    return ""


def tracking_budget(
    rows: list[Row], policy: str, difference: Callable[[Row], float] = lambda row: row["difference"]
) -> dict[str, str]:
    """For each kind of error, the largest level up to which success stays within 5 points of that on true state."""
    budget = {}
    for name, unit in BUDGETED.items():
        swept = [row for row in rows if (row["policy"], row["sweep"]) == (policy, name)]
        if swept:
            kept = next((i for i, row in enumerate(swept) if difference(row) < -TOLERATED_LOSS - 1e-9), len(swept))
            level = swept[max(kept - 1, 0)]["level"]
            amount = f"{level:.0%} {unit}" if name == "dropout" else f"{level:g} {unit}"
            budget[name] = {0: BELOW, len(swept): BEYOND}.get(kept, "") + amount
    return dict.fromkeys(budget, UNRESOLVED) if why_unresolved(rows, policy) else budget


def budget_with_range(rows: list[Row], policy: str) -> dict[str, str]:
    """Each budget, with those that the two ends of the intervals would give. If these span the sweep, it is unknown."""
    least = tracking_budget(rows, policy, lambda row: row["difference_ci"][0])
    most = tracking_budget(rows, policy, lambda row: row["difference_ci"][1])
    stated = tracking_budget(rows, policy)
    for kind in stated:
        if least[kind].startswith(BELOW) and most[kind].startswith(BEYOND):
            stated[kind] = UNRESOLVED
        elif least[kind] != most[kind]:
            stated[kind] += f" ({least[kind]} to {most[kind]})"
    return stated


def tracker_costs(rows: list[Row]) -> list[Row]:
    """The success that each tracker loses against true state, on the same episodes. A gain is negative."""
    costs = []
    for row in (row for row in rows if row["sweep"] == "tracked"):
        low, high = row["difference_ci"]
        truth = on_true_state(rows, row["policy"])["success_rate"]
        costs.append(row | {"true_success_rate": truth, "cost": 0.0 - row["difference"], "cost_ci": (-high, -low)})
    return costs


def describe_cost(cost: Row) -> str:
    low, high = (round(100 * end) for end in cost["cost_ci"])
    doubt = ", so these episodes show no clear cost" if cost["cost_ci"][0] <= 0 <= cost["cost_ci"][1] else ""
    return (
        f"tracker {cost['tracker']} costs {round(100 * cost['cost'])} points of success under policy {cost['policy']} "
        f"(95% interval {low} to {high}{doubt}): {cost['success_rate']:.0%} against "
        f"{cost['true_success_rate']:.0%} on true state"
    )
