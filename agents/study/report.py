"""A study as one self-contained page."""

from pathlib import Path

from cathgym.agents.study import statistics
from cathgym.agents.study.conditions import BUDGETED, BY_NAME
from cathgym.agents.study.figures import CAPTIONS, draw_study
from cathgym.agents.study.folder import StudyManifest
from cathgym.agents.study.statistics import Row
from cathgym.envs.task import SEEN_SHARE
from cathgym.storage.documents import Table, html_figure, html_page, html_tag
from cathgym.storage.output import write_whole

BUDGET_HEADS = {"jitter": "Mean tip error", "dropout": "Dropout", "latency": "Latency"}
DEFINITIONS = (
    "Intervals are 95%: Wilson's for success, Agresti and Min's for changes, and a bootstrap over training seeds. "
    "Changes are paired by episode: image conditions against the same tracker on clean pixels, all others against true "
    "state. Time is the mean over successes. Path ratio is the share of the way to the target that was covered. "
    "Wall force is the mean of each episode's peak. A false arrival is an episode in which the observed tip came "
    f"within {SEEN_SHARE:.0%} of the goal's distance from the target while the true tip had not arrived."
)


def _span(low: float, high: float) -> str:
    return f"{round(100 * low)} to {round(100 * high)}"


def _points(value: float, interval: tuple[float, float] | None, sign: str = "") -> str:
    return f"{round(100 * value):{sign}} ({_span(*interval)})" if interval else ""


def _success(row: Row) -> str:
    return _points(row["success_rate"], (row["ci_low"], row["ci_high"]))


def _cells(row: Row, several_trackers: bool) -> dict[str, str]:
    cells = {"Condition": BY_NAME[row["sweep"]].label, "Level": str(row["level"])}
    if several_trackers:
        cells["Tracker"] = row["tracker"]
    cells |= {"Success (%)": _success(row), "Change (points)": _points(row["difference"], row["difference_ci"], "+")}
    if row["seeds_ci"]:
        cells["Over seeds (%)"] = _span(*row["seeds_ci"])
    return cells | {
        "Tip error (mm)": f"{row['wire_error_mm']:.2f}",
        "Time (s)": "" if row["time_s"] is None else f"{row['time_s']:.1f}",
        "Path ratio": f"{row['path_ratio']:.2f}",
        "Wall force (N)": f"{row['wall_force_n']:.2f}",
        "False arrivals": f"{row['false_arrival_rate']:.0%}",
    }


def _tracker_section(rows: list[Row], trackers: list[str]) -> list[str]:
    costs, table = statistics.tracker_costs(rows), []
    for cost in costs:
        cells = {"Tracker": cost["tracker"], "Policy": cost["policy"], "Success (%)": _success(cost)}
        cells["Cost (points)"] = _points(cost["cost"], cost["cost_ci"])
        if len(trackers) > 1:
            cells[f"Change from {trackers[0]} (points)"] = _points(cost["from_first"], cost["from_first_ci"], "+")
        table.append(
            cells | {"Tip error (mm)": f"{cost['wire_error_mm']:.2f}", "Wire lost": f"{cost['wire_lost']:.1%}"}
        )
    sentences = [html_tag("p", f"The {statistics.describe_cost(cost)}.") for cost in costs]
    return [html_tag("h2", "What each tracker costs"), *sentences, Table(table).html()] if costs else []


def _budget_section(rows: list[Row], policies: list[str]) -> list[str]:
    table, reasons = [], []
    for policy in policies:
        cells = {"Policy": policy, "Success on true state (%)": _success(statistics.on_true_state(rows, policy))}
        budget = statistics.budget_with_range(rows, policy)
        table.append(cells | {BUDGET_HEADS[kind]: level for kind, level in budget.items()})
        if reason := statistics.why_unresolved(rows, policy):
            reasons.append(html_tag("p", f"The budget of {policy} {statistics.UNRESOLVED}: {reason}."))
    definition = (
        "The largest level tested up to which success stays within 5 points of success on true state, with one kind "
        "of error at a time. In brackets are the budgets that the two ends of each 95% interval would give. Where "
        "those span every level tested, more episodes are needed."
    )
    return [html_tag("h2", "Tracking budget"), html_tag("p", definition), Table(table).html(), *reasons]


def write_report(manifest: StudyManifest, scenario: str, rows: list[Row], out: Path) -> None:
    """Writes `report.html` and `figures/`."""
    setting = ", ".join(f"{name} = {value}" for name, value in manifest.settings.items() if name != "scenario")
    where = f"{manifest.env}, scenario {scenario}"
    episodes = f"Every condition uses the same {manifest.episodes} episodes, from seed {manifest.seed}."
    body = [html_tag("h1", "What tracking costs"), html_tag("p", f"{where}, in simulation ({setting}). {episodes}")]
    body += _tracker_section(rows, list(manifest.trackers))
    if set(BUDGETED) & set(manifest.sweeps):
        body += _budget_section(rows, list(manifest.policies))
    body += [html_figure(path, CAPTIONS[path.stem]) for path in draw_study(rows, where, out / "figures")]
    for policy in manifest.policies:
        cells = [_cells(row, len(manifest.trackers) > 1) for row in rows if row["policy"] == policy]
        body += [html_tag("h2", policy), Table(cells).html()]
    body.append(html_tag("p", DEFINITIONS, "note"))
    write_whole(out / "report.html", html_page("CathTrack study", body))
