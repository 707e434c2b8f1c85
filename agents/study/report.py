"""A study as one self-contained page."""

import base64
from html import escape
from pathlib import Path
from typing import Any

from cathgym.agents.study.conditions import BUDGETED, BY_NAME
from cathgym.agents.study.figures import CAPTIONS, draw_study
from cathgym.agents.study.run import Results, StudyManifest
from cathgym.agents.study.statistics import tabulate, tracking_budget
from cathgym.envs.task import SEEN_ARRIVAL_MM
from cathgym.storage.output import write_whole

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330; }
img { max-width: 100%; } figure { margin: 1.5rem 0; } figcaption, .note { color: #555f70; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #dde1e8; white-space: nowrap; }
th { white-space: normal; } th:first-child, td:first-child { text-align: left; }
"""
BUDGET_HEADS = {"jitter": "Mean tip error", "dropout": "Dropout", "latency": "Latency"}


def _table(heads: list[str], rows: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f'<div class="scroll"><table>{line("th", heads)}{"".join(line("td", row) for row in rows)}</table></div>'


def _span(low: float, high: float) -> str:
    return f"{100 * low:.0f} to {100 * high:.0f}"


def _cells(row: dict[str, Any]) -> dict[str, str]:
    cells = {
        "Condition": BY_NAME[row["sweep"]].label,
        "Level": str(row["level"]),
        "Success (%)": f"{100 * row['success_rate']:.0f} ({_span(row['ci_low'], row['ci_high'])})",
        "Change (points)": f"{100 * row['difference']:+.0f} ({_span(*row['difference_ci'])})",
    }
    if row["seeds_ci"]:
        cells["Over seeds (%)"] = _span(*row["seeds_ci"])
    return cells | {
        "Tip error (mm)": f"{row['wire_error_mm']:.2f}",
        "Time (s)": "" if row["time_s"] is None else f"{row['time_s']:.1f}",
        "Path ratio": f"{row['path_ratio']:.2f}",
        "Wall force (N)": f"{row['wall_force_n']:.2f}",
        "False arrivals": f"{row['false_arrival_rate']:.0%}",
    }


def write_report(manifest: StudyManifest, results: Results, out: Path) -> dict[str, dict[str, str]]:
    """Writes `report.html` and `figures/`, and returns each policy's tracking budget."""
    rows = tabulate(results)
    budgets = {policy: tracking_budget(rows, policy) for policy in manifest.policies}
    kinds = [name for name in BUDGETED if name in manifest.sweeps]
    on_truth = {row["policy"]: f"{row['success_rate']:.0%}" for row in rows if row["sweep"] == "true"}
    setting = ", ".join(f"{name} = {value}" for name, value in manifest.settings.items())
    body = [
        "<h1>What tracker noise costs</h1>",
        f"<p>{escape(manifest.env)} in simulation ({escape(setting)}). Every condition uses the same "
        f"{manifest.episodes} episodes, from seed {manifest.seed}.</p>",
        "<h2>Tracking budget</h2><p>The largest level tested up to which success stays within 5 points of "
        "success on true state, with one kind of error at a time.</p>",
        _table(
            ["Policy", "Success on true state", *(BUDGET_HEADS[kind] for kind in kinds)],
            [[policy, on_truth[policy], *budget.values()] for policy, budget in budgets.items()],
        ),
    ]
    for path in draw_study(rows, out / "figures"):
        data, caption = base64.b64encode(path.read_bytes()).decode(), escape(CAPTIONS[path.stem])
        image = f'<img alt="{caption}" src="data:image/png;base64,{data}">'
        body.append(f"<figure>{image}<figcaption>{caption}</figcaption></figure>")
    for policy in manifest.policies:
        cells = [_cells(row) for row in rows if row["policy"] == policy]
        body += [f"<h2>{escape(policy)}</h2>", _table(list(cells[0]), [list(row.values()) for row in cells])]
    body.append(
        '<p class="note">Intervals are 95%: Wilson for success, and a bootstrap over episodes and training seeds '
        "otherwise. Changes are paired by episode: image conditions against clean pixels, all others against true "
        "state. Time is the mean over successes. Path ratio is the share of the way to the target that was covered. "
        "Wall force is the mean of each episode's peak. A false arrival is an episode in which the observed tip came "
        f"within {SEEN_ARRIVAL_MM} mm of the target while the true tip had not arrived.</p>"
    )
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>CathTrack noise study</title>'
    )
    page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>\n'
    write_whole(out / "report.html", page + "\n".join(body) + "\n</body></html>\n")
    return budgets
