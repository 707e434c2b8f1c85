"""Generated patients against real ones: `python benchmarks/patients.py [FOLDER] [--patients N] [--picture FILE]`.

It checks the lumens of generated patients and times them. With FOLDER, the folder of real anatomy, it measures real
and generated vessels with the same functions, and prints both ranges.
"""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from cathgym.scenarios import Scenario
from cathgym.scenarios.anatomies.patient import Patient, generate_patient
from cathgym.scenarios.importers.proposal import propose_scenario
from cathgym.scenarios.importers.sources import read_anatomy
from cathgym.scenarios.scenario import View
from cathgym.scenarios.tree import VesselTree, arc_lengths, rows_at

Part = tuple[str, np.ndarray]  # what a stretch of vessel is, and its rows, with y toward the feet
Measure = tuple[str, float]
SIDES = ("left", "right")
ARCHES = ("0075", "0090", "0094", "0101", "0105", "0129", "0154", "0176")
CEREBRAL = ("0079", "0166")  # both are vertebrobasilar
# Model-labelled, from pictures and radii: mm along each curve to the fork, skull base, siphon and terminus.
REAL_CAROTIDS_MM = {"LCCA": (124, 208, 236, 273), "RCCA": (78, 170, 202, 237)}
WILLIS_LABELS = {"terminal carotid": (4, 6), "M1": (5, 7), "posterior communicating": (8, 9), "A1": (11, 12)}
UPPER_VERTEBRAL_MM = 110
HEADING_MM = 12.0  # directions are chords of this length
WINDING = ("common carotid", "cervical carotid", "petrous carotid", "siphon", "upper vertebral")
PICTURED = (11, 2, 10, 135, 42)


def stretch(rows: np.ndarray, from_mm: float = 0, to_mm: float = np.inf) -> np.ndarray:
    """Rows about 1 mm apart."""
    arc = arc_lengths(rows)
    from_mm, to_mm = max(from_mm, 0), min(to_mm, arc[-1])
    return rows_at(rows, arc, np.linspace(from_mm, to_mm, round(to_mm - from_mm) + 1))


def bend_radii(rows: np.ndarray, stride: int) -> np.ndarray:
    """Of the circles through each row and those `stride` to either side."""
    a, b = rows[stride:-stride, :3] - rows[: -2 * stride, :3], rows[2 * stride :, :3] - rows[stride:-stride, :3]
    sides = np.linalg.norm([a, b, a + b], axis=2).prod(axis=0)
    return sides / np.maximum(2 * np.linalg.norm(np.cross(a, b), axis=1), 1e-9)


def angle_deg(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.degrees(np.arccos(a[:3] @ b[:3] / np.linalg.norm(a[:3]) / np.linalg.norm(b[:3]))))


def heading(rows: np.ndarray) -> np.ndarray:
    return np.diff(stretch(rows, 0, HEADING_MM)[[0, -1]], axis=0)[0]


def outside(parent: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows from where the centreline leaves the parent's lumen."""
    rows = stretch(rows)
    beyond = (np.linalg.norm(rows[:50, None, :3] - parent[:, :3], axis=2) - parent[:, 3]).min(axis=1)
    return rows[np.argmax(beyond > 0) :]


def measure_parts(parts: Iterable[Part]) -> Iterator[Measure]:
    for name, rows in parts:
        yield f"{name}: diameter, mm", 2 * np.median(rows[:, 3])
        if name in WINDING:
            length = arc_lengths(rows)[-1]
            yield f"{name}: length over chord", length / np.linalg.norm(rows[-1, :3] - rows[0, :3])
            yield f"{name}: tightest bend radius, mm", bend_radii(rows, 4).min()
        if name in ("brachiocephalic", "cervical carotid", "petrous carotid", "siphon"):
            yield f"{name}: length, mm", arc_lengths(rows)[-1]


def measure_arch(aorta: np.ndarray, branches: list[np.ndarray], carotid: np.ndarray | None) -> Iterator[Measure]:
    """The aorta runs toward the heart, and the branches that leave its arch are listed in that order."""
    aorta = stretch(aorta)
    apex = int(aorta[:, 1].argmin())
    ascending, descending = aorta[apex:], aorta[: apex + 1][::-1][:150]
    yield "ascending aorta: greatest diameter, mm", 2 * ascending[:, 3].max()
    yield "arch: diameter at the apex, mm", 2 * aorta[apex, 3]
    yield "descending aorta: least diameter, mm", 2 * descending[:, 3].min()
    yield "arch: tightest bend radius, mm", bend_radii(aorta[max(apex - 70, 0) : apex + 50], 15).min()
    # Models are cut at different levels, so the arch ends where its ascending limb lies farthest out.
    across = np.linalg.norm((ascending - descending[min(60, len(descending) - 1)])[:, [0, 2]], axis=1)
    limb = ascending[across.argmax()]
    opposite = descending[np.abs(descending[:, 1] - limb[1]).argmin()]
    yield "arch: width, mm", np.linalg.norm((limb - opposite)[:3])
    yield "arch: height, mm", limb[1] - aorta[apex, 1]
    free = [outside(aorta, rows) for rows in branches]
    for rows, following in pairwise(free):
        yield "arch branches: spacing, mm", np.linalg.norm(rows[0, :3] - following[0, :3])
    for rows in free:
        beside = np.linalg.norm(aorta[:, :3] - rows[0, :3], axis=1).argmin()
        turn = angle_deg(heading(aorta[beside - round(HEADING_MM / 2) :]), heading(rows))
        yield "arch branches: turn from the aorta, degrees", turn
    if carotid is not None:
        drop = free[-1][0, 1] - (aorta[:, 1] - aorta[:, 3]).min()
        yield "brachiocephalic: drop, carotid diameters", drop / (2 * np.median(carotid[:, 3]))


def measure_fork(internal: np.ndarray, external: np.ndarray) -> Iterator[Measure]:
    yield "carotid fork: angle, degrees", angle_deg(heading(internal), heading(external))
    yield from measure_parts([("external carotid", stretch(external, 10, 40))])


def carotid_parts(rows: np.ndarray, fork: float, skull: float, siphon: float, terminus: float) -> Iterator[Part]:
    yield "cervical carotid", stretch(rows, fork, skull)
    yield "petrous carotid", stretch(rows, skull, siphon)
    yield "siphon", stretch(rows, siphon, terminus)
    yield "terminal carotid", stretch(rows, terminus - 15, terminus)


def upper_vertebral(rows: np.ndarray, end_mm: float) -> Part:
    return "upper vertebral", stretch(rows, end_mm - UPPER_VERTEBRAL_MM, end_mm)


def measure_generated(patient: Patient) -> Iterator[Measure]:
    tree = VesselTree(patient.branches)
    vessel = {name: tree.nodes_mm[span] for name, span in tree.spans.items()}
    aorta, trunk = vessel["aorta"], vessel["brachiocephalic"]
    on_arch = [vessel["left subclavian"], *[vessel["left carotid"]] * (not patient.bovine), trunk]
    yield from measure_arch(aorta, on_arch, vessel["left carotid"])
    near_arch = aorta[aorta[:, 1] < 60]
    parts = [("brachiocephalic", outside(near_arch, trunk))]
    parts += [("left subclavian", outside(near_arch, vessel["left subclavian"]))]
    parts += [("common carotid", outside(near_arch, vessel["left carotid"]))]
    for side in SIDES:
        internal, marks = vessel[f"{side} internal carotid"], patient.landmarks_mm
        yield from measure_fork(internal, vessel[f"{side} external carotid"])
        parts += carotid_parts(
            internal, 0, marks[f"{side} skull base"], marks[f"{side} siphon"], arc_lengths(internal)[-1]
        )
        vertebral, skull_y = vessel[f"{side} vertebral"], stretch(internal, marks[f"{side} skull base"])[0, 1]
        parts.append(upper_vertebral(vertebral, arc_lengths(vertebral[vertebral[:, 1] > skull_y - 10])[-1]))
        named = {
            "M1": "middle cerebral",
            "A1": "anterior cerebral",
            "posterior communicating": "posterior communicating",
        }
        parts += [
            (part, stretch(vessel[f"{side} {name}"], 3, 18))
            for part, name in named.items()
            if f"{side} {name}" in vessel
        ]
    yield from measure_parts(parts)


def imported(path: Path) -> Scenario:
    return propose_scenario(path.name, read_anatomy(path, 10 if path.parent.name == "patients" else None))[0]


def upright(scenario: Scenario) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Each branch's nodes with y along the scanner's long axis, and how far along its parent it leaves."""
    tree, down = scenario.tree, np.array(scenario.source.axes[1])
    long = int(np.abs(down).argmax())
    points = np.roll(scenario.in_source(tree.nodes_mm), 1 - long, axis=1) * (1, np.sign(down[long]), 1)
    nodes = np.column_stack([points, tree.nodes_mm[:, 3]])
    joints = {name: tree.along_mm[tree.parents[span.start]] for name, span in tree.spans.items()}
    return {name: nodes[span] for name, span in tree.spans.items()}, joints


def measure_real_arch(aorta: np.ndarray, on_arch: list[np.ndarray], carotid: np.ndarray) -> Iterator[Measure]:
    yield from measure_arch(aorta, on_arch, carotid)
    named = {"brachiocephalic": on_arch[-1], "left subclavian": on_arch[0], "common carotid": carotid}
    yield from measure_parts((name, outside(aorta, rows)) for name, rows in named.items())


def measure_aorta_to_brain(folder: Path) -> Iterator[Measure]:
    vessel, _ = upright(imported(folder / "aorta_to_brain"))
    carotid = stretch(vessel["LCCA"], 0, REAL_CAROTIDS_MM["LCCA"][0])
    yield from measure_real_arch(vessel["curve 2"], [vessel["curve 18"], carotid, vessel["curve 11"]], carotid)
    for name, marks in REAL_CAROTIDS_MM.items():
        yield from measure_parts([*carotid_parts(vessel[name], *marks), ("M1", stretch(vessel[name], marks[-1] + 3))])
    yield from measure_parts(("A1", stretch(vessel[name], 3, 18)) for name in ("curve 23", "curve 24"))
    yield from measure_parts([upper_vertebral(vessel["RVA"], arc_lengths(vessel["RVA"])[-1])])


def measure_real(folder: Path) -> Iterator[Measure]:
    for model in (*ARCHES, *CEREBRAL):
        vessel, joint = upright(imported(next(folder.glob(f"patients/{model}_*.vtp"))))
        first, second, third, fourth = (vessel[f"curve {k}"] for k in (1, 2, 3, 4))
        if model in CEREBRAL:
            other = upper_vertebral(third[::-1], arc_lengths(third)[-1])
            yield from measure_parts([upper_vertebral(first, joint["curve 3"]), other])
        elif model == "0154":  # its branches are stubs, too short to name
            yield from measure_arch(first, [second, third, fourth], None)
        elif model == "0105":  # bovine
            yield from measure_real_arch(first, [second, stretch(third, 0, joint["curve 5"])], fourth)
        else:
            yield from measure_real_arch(first, [second, third, stretch(fourth, 0, joint["curve 5"])], third)
    yield from measure_aorta_to_brain(folder)
    vessel, joint = upright(imported(folder / "surfaces/carotids.stl"))
    yield from measure_fork(stretch(vessel["curve 1"], joint["curve 2"]), vessel["curve 2"])
    yield from measure_parts(willis_parts(folder / "surfaces/circle_of_willis.nii.gz"))


def willis_parts(path: Path) -> Iterator[Part]:
    """The imported nodes that lie in each of the volume's labels."""
    import SimpleITK

    scenario, image = imported(path), SimpleITK.ReadImage(path)
    nodes = scenario.tree.nodes_mm
    labels = np.array([image[image.TransformPhysicalPointToIndex(at.tolist())] for at in scenario.in_source(nodes)])
    for name, pair in WILLIS_LABELS.items():
        yield from ((name, nodes[labels == label]) for label in pair if label in labels)


def gathered(measures: Iterable[Measure]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for name, value in measures:
        values[name].append(float(value))
    return values


def print_coverage(folder: Path, patients: list[Patient]) -> None:
    real = gathered(measure_real(folder))
    generated = gathered(measure for patient in patients for measure in measure_generated(patient))
    print("| measure | real range (count) | generated range (median) | covered |\n|---|---|---|---|")
    for name in sorted(real, key=list(generated).index):
        theirs, ours = np.array(real[name]), np.array(generated[name])
        inside = ((ours.min() <= theirs) & (theirs <= ours.max())).sum()
        digits = 2 if "chord" in name else 0 if theirs.max() > 30 else 1
        spans = [f"{each.min():z.{digits}f} to {each.max():.{digits}f}" for each in (theirs, ours)]
        covered = "yes" if inside == len(theirs) else f"{inside} of {len(theirs)}"
        print(f"| {name} | {spans[0]} ({len(theirs)}) | {spans[1]} ({np.median(ours):.{digits}f}) | {covered} |")


def tightest_bends(tree: VesselTree) -> tuple[float, float]:
    """In mm, and in radii of the vessel."""
    radii = np.concatenate([bend_radii(tree.nodes_mm[span], 1) for span in tree.spans.values()])
    return radii.min(), (radii / np.concatenate([tree.nodes_mm[span, 3][1:-1] for span in tree.spans.values()])).min()


def leaks(tree: VesselTree) -> set[tuple[str, str]]:
    """Pairs of vessels that overlap away from a fork that joins them, found apart from the generator's check."""
    names = list(tree.spans)
    pieces = [stretch(tree.nodes_mm[span]) for span in tree.spans.values()]
    rows, branch = np.vstack(pieces), np.repeat(np.arange(len(names)), [len(piece) for piece in pieces])
    along = np.concatenate([arc_lengths(piece) for piece in pieces])
    near = KDTree(rows[:, :3]).query_ball_point(rows[:, :3], 2 * rows[:, 3], return_sorted=False)
    i, j = np.repeat(np.arange(len(rows)), [len(each) for each in near]), np.concatenate(near)
    reach = rows[i, 3] + rows[j, 3]
    neighbours = (branch[i] == branch[j]) & (np.abs(along[i] - along[j]) < np.pi / 2 * reach)
    overlap = ~neighbours & (np.linalg.norm(rows[i, :3] - rows[j, :3], axis=1) < reach)
    node = np.concatenate(
        [np.linspace(s.start, s.stop - 1, len(p)) for s, p in zip(tree.spans.values(), pieces, strict=True)]
    )
    i, j, reach = i[overlap], j[overlap], reach[overlap]
    first, second = node[i].round().astype(int), node[j].round().astype(int)
    apart = {each: tree.distances_to(each) for each in set(first.tolist())}
    by_vessels = np.array([apart[a][b] for a, b in zip(first, second, strict=True)])
    leaking = (branch[i] == branch[j]) | (by_vessels > 5 * reach + 10)  # the crotch of a sharp fork is about so long
    return {(names[a], names[b]) for a, b in zip(branch[i[leaking]], branch[j[leaking]], strict=True)}


def narrowest_mm(tree: VesselTree, branch: str, to_mm: float = np.inf) -> float:
    """The least diameter on the way there."""
    span = tree.spans[branch]
    return 2 * tree.nodes_mm[tree.route(span.start + int((tree.along_mm[span] <= to_mm).sum()) - 1), 3].min()


def print_checks(count: int) -> list[Patient]:
    generate_patient(0)  # compiles
    began = time.process_time()
    patients = [generate_patient(number) for number in range(count)]
    drawn = time.process_time()
    trees = [VesselTree(patient.branches) for patient in patients]
    draw_ms, tree_ms = 1000 * np.diff([began, drawn, time.process_time()]) / count
    print(f"{count} patients: {draw_ms:.1f} ms each, and {tree_ms:.1f} ms for the tree")
    print(Counter(p.arch_type for p in patients), f"bovine {np.mean([p.bovine for p in patients]):.0%}")
    print(Counter(shape for p in patients for shape in p.siphons.values()))
    print("tightest bend: {:.2f} mm, {:.2f} radii".format(*np.min([tightest_bends(tree) for tree in trees], axis=0)))
    print("overlaps:", dict(Counter(pair for tree in trees for pair in leaks(tree))) or "none")
    pairs = [(p, tree, side) for p, tree in zip(patients, trees, strict=True) for side in SIDES]
    neck = min(
        narrowest_mm(t, f"{side} internal carotid", p.landmarks_mm[f"{side} skull base"]) for p, t, side in pairs
    )
    brain = min(narrowest_mm(t, f"{side} M2 {m2}") for _, t, side in pairs for m2 in ("superior", "inferior"))
    print(f"narrowest way: {neck:.2f} mm to the skull base, {brain:.2f} mm to the end of an M2\n")
    return patients


def draw_picture(path: Path) -> None:
    """Each patient from the arch up in the view that opens it, over the left siphon from the side."""
    from matplotlib.collections import EllipseCollection
    from matplotlib.figure import Figure
    from PIL import Image

    figure = Figure((10, 6.6), layout="constrained")
    for number, (whole, close) in zip(
        PICTURED, figure.subplots(2, len(PICTURED), height_ratios=(2.7, 1)).T, strict=True
    ):
        patient = generate_patient(number)
        for branch in patient.branches:
            rows = rows_at(branch.rows_mm, arc := arc_lengths(branch.rows_mm), np.arange(0, arc[-1], 0.3))
            route = any(part in branch.name for part in ("internal", "middle", "M2"))
            style = {"color": "#b3262e" if route else "#9aa3ad", "zorder": 1 + route, "linewidth": 0, "units": "xy"}
            for axes, angle in [(whole, patient.obliquity_deg), (close, 90)][: 1 + branch.name.startswith("left")]:
                seen, wide = rows[:, :3] @ View(primary_deg=angle).rotation[:2].T, 2 * rows[:, 3]
                axes.add_collection(
                    EllipseCollection(wide, wide, 0, offsets=seen, offset_transform=axes.transData, **style)
                )
            if branch.name == "left internal carotid":
                close.set(xlim=rows[-1, 2] + np.array([-35, 40]), ylim=rows[-1, 1] + np.array([55, -25]))
        title = f"{patient.age_years:.0f} years\ntype {patient.arch_type}{', bovine' * patient.bovine}"
        whole.set(xlim=(-70, 70), ylim=(85, -305), title=title)
        close.set(title=f"{patient.siphons['left']} siphon")
        for axes in (whole, close):
            axes.set_aspect("equal")
            axes.set_axis_off()
    figure.savefig(path, dpi=110)
    Image.open(path).convert("RGB").quantize(32).save(path, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anatomy", type=Path, nargs="?", help="the folder of real anatomy")
    parser.add_argument("--patients", type=int, default=1000)
    parser.add_argument("--picture", type=Path, help="draw a few patients into this file")
    options = parser.parse_args()
    checked = print_checks(options.patients)
    if options.anatomy:
        print_coverage(options.anatomy, checked)
    if options.picture:
        draw_picture(options.picture)
