"""An evaluation as tables for a paper, and as one self-contained page."""

import json
from pathlib import Path
from typing import Any

from cathgym.agents.evaluation.folder import LATEX, MARKDOWN, REPORT, SUMMARY
from cathgym.envs.task import RUPTURE_N
from cathgym.storage.documents import Table, html_figure, html_page, html_tag
from cathgym.storage.output import write_whole

# Each measure's heading, its factor and its decimals.
COLUMNS = {
    "success": ("Success (%)", 100, 0),
    "safe_success": (f"Success under {RUPTURE_N} N (%)", 100, 0),
    "time_s": ("Time (s)", 1, 1),
    "path_ratio": ("Path ratio", 1, 2),
    "wall_force_n": ("Wall force (N)", 1, 2),
    "tip_force_n": ("Tip force (N)", 1, 2),
}
PRECISE_FROM = 101  # episodes; with more, a whole percent could round a failure away
DEFINITIONS = (
    "Each cell is a mean over n episodes with its 95% interval: Wilson's for success, and Student's t otherwise. "
    "Time counts only the successes, and gives its own n. Path ratio is the share of the way to the target that was "
    "covered. Forces are each episode's peak, and the second success counts only those with a lower tip force."
)


def _cell(measure: str, estimate: dict[str, Any]) -> str:
    _, factor, decimals = COLUMNS[measure]
    decimals += measure.endswith("success") and estimate["n"] >= PRECISE_FROM
    mean, low, high = (
        None if estimate[key] is None else f"{factor * estimate[key]:.{decimals}f}"
        for key in ("mean", "ci_low", "ci_high")
    )
    if not estimate["n"]:
        return "none arrived"
    count = f"n={estimate['n']}" if measure == "time_s" else ""
    return " ".join(part for part in (mean, low and f"({low} to {high})", count) if part)


def _rows(groups: dict[str, dict[str, Any]], prefix: str = "") -> list[dict[str, str]]:
    return [
        {"Episodes": prefix + name, "n": str(estimates["success"]["n"])}
        | {heading: _cell(measure, estimates[measure]) for measure, (heading, _, _) in COLUMNS.items()}
        for name, estimates in groups.items()
    ]


def _setting(summary: dict[str, Any]) -> str:
    last_seed = summary["seed"] + summary["episodes"] - 1
    tracking = "".join(f", {name} {summary[name]}" for name in ("tracker", "segmenter") if summary[name])
    others = "".join(f", {name} {value}" for name, value in summary["settings"].items())
    statistics = f" with statistics {summary['vecnormalize']}" if "vecnormalize" in summary else ""
    return (
        f"Policy {summary['policy']}{statistics} in {summary['env']}, scenario {summary['scenario']}, in simulation: "
        f"observation {summary['observation']}{tracking}, engine {summary['engine']}, imaging {summary['imaging']}"
        f"{others}; seeds {summary['seed']} to {last_seed}."
    )


def write_report(summary: dict[str, Any], plot: tuple[Path, str], videos: dict[Path, str], out: Path) -> None:
    """The plot and the videos come with their captions."""
    overall, setting = {"All": summary["overall"]}, _setting(summary)
    whole = Table(_rows(overall) + _rows(summary["by_target"], "Target: ") + _rows(summary["by_anatomy"], "Anatomy: "))
    write_whole(out / MARKDOWN, whole.markdown(f"{setting} {DEFINITIONS}"))
    write_whole(out / LATEX, whole.latex(f"{setting} {DEFINITIONS}"))
    body = [html_tag("h1", f"Evaluation of {summary['policy']}"), html_tag("p", setting)]
    body += [html_tag("h2", "Results"), whole.html(), html_tag("p", DEFINITIONS, "note")]
    if summary["observation"] not in ("true", "frames"):
        catheter = summary["catheter_error_mm"]
        errors = f"The observed tip was {summary['wire_error_mm']:.2f} mm from the guidewire's on average"
        errors += "" if catheter is None else f", and {catheter:.2f} mm from the catheter's"
        body.append(html_tag("p", f"{errors}. The guidewire was lost in {summary['wire_lost']:.1%} of its frames."))
    body += [html_tag("h2", "Trajectories"), html_figure(*plot)]
    if videos:
        rings = "The pink ring is the target. The orange and blue ones are the tips of guidewire and catheter, "
        rings += "as tracked." if summary["observation"] == "tracked" else "where they truly are."
        body += [html_tag("h2", "The first failures"), html_tag("p", rings, "note")]
        body += [html_figure(path, caption) for path, caption in videos.items()]
    write_whole(out / REPORT, html_page("CathTrack evaluation", body))
    write_whole(out / SUMMARY, json.dumps(summary, indent=2) + "\n")
