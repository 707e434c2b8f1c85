import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import vessels

from cathgym.agents.evaluation.episodes import play_seeds
from cathgym.imaging.strokes import Lumen
from cathgym.scenarios import load_scenario

TREE = load_scenario("phantom").tree


def write_swc(path, scale=1.0, edit=lambda rows: rows):
    n = len(TREE.parents)
    parents = np.where(TREE.parents < 0, -1, TREE.parents + 1)
    np.savetxt(
        path,
        edit(np.column_stack([np.arange(n) + 1, np.zeros(n), TREE.nodes_mm * scale, parents])),
        header="a tree",
    )
    return path


def write_slicer(folder, radii=True, shift=0):
    folder.mkdir()
    for i, (name, span) in enumerate(TREE.spans.items()):
        rows = np.add(TREE.nodes_mm[span][:: -1 if i % 2 else 1], (0, 0, shift * (i == 2), 0))
        points = [{"position": point} for point in (rows[:, :3] * (-1, -1, 1)).tolist()]
        measurements = [{"name": "Radius", "controlPointValues": rows[:, 3].tolist()}] * radii
        markup = {
            "type": "Curve",
            "coordinateSystem": "RAS",
            "controlPoints": points,
            "measurements": measurements,
        }
        (folder / f"{name}.mrk.json").write_text(json.dumps({"markups": [markup]}))
    return folder


def write_vtp(path):
    """As VMTK does: every line runs from the inlet."""
    return vessels.write_vtp(path, [TREE.nodes_mm[TREE.route(span.stop - 1)] for span in TREE.spans.values()])


def write_picture(path, outline):
    tubes = [TREE.nodes_mm[span][:, [0, 1, 3]] * 2.5 + (260, 280, 0) for span in TREE.spans.values()]
    mask = (Lumen((560, 520), tubes).inside() * 255).astype(np.uint8)
    cv2.imwrite(str(path), 255 - cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, None) if outline else mask)
    return path


FORMS = {
    "swc": lambda d: write_swc(d / "t.swc"),
    "slicer": lambda d: write_slicer(d / "curves"),
    "vtp": lambda d: write_vtp(d / "t.vtp"),
    "mask": lambda d: write_picture(d / "t.png", False),
    "outline": lambda d: write_picture(d / "t.png", True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_phantom_imports_as_the_phantom(cli, tmp_path, form):
    said = cli("scenario", "import", FORMS[form](tmp_path), "--out", "s.toml", "--mm-per-px", 0.4)
    assert all(word in said for word in ("Entry", "Targets", "View", "Devices"))
    scenario = load_scenario("s.toml")
    tree = scenario.tree
    assert scenario.is_flat and len(tree.branches) == 7 and len(scenario.targets) >= 5
    ends, true_ends = (t.nodes_mm[[span.stop - 1 for span in t.spans.values()]] - t.nodes_mm[0] for t in (tree, TREE))
    radii = true_ends[:, 3] + TREE.nodes_mm[0, 3]  # a skeleton stops up to a radius short of a rounded end
    assert (np.linalg.norm(ends[:, None, :2] - true_ends[:, :2], axis=2).min(axis=0) < radii + 1).all()
    assert tree.entry_mm[1] == pytest.approx(tree.nodes_mm[:, 1].max(), abs=1)
    assert any(
        e.success
        for e in play_seeds("scripted", "CathTrack-Phantom-v0", {"scenario": "s.toml", "observation": "true"}, range(3))
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda d: write_swc(d / "t.swc", 0.001), "--scale"),
        (lambda d: write_swc(d / "t.swc", edit=lambda rows: rows * (1, 1, 1, 1, 1, 0, 1)), "no radius"),
        (lambda d: write_slicer(d / "curves", radii=False), "no radii"),
        (lambda d: write_slicer(d / "curves", shift=60), "disconnected"),
        (lambda d: write_picture(d / "t.png", False), "--mm-per-px"),
        (lambda d: d / "none.swc", "does not exist"),
    ],
)
def test_a_bad_tree_gets_a_clear_message(cli, tmp_path, make, cause):
    assert cause in cli("scenario", "import", make(tmp_path), "--out", "s.toml", fails=True)
    assert not (tmp_path / "s.toml").exists()


def test_show_draws_a_scenario(cli, tmp_path):
    cli("scenario", "show", "arch-3")
    assert cv2.imread(str(tmp_path / "arch-3.png")).std() > 10


def test_a_real_aorta_imports_and_both_carotids_can_be_reached(cli, shared):
    cli("scenario", "import", shared / "anatomy/aorta_to_brain", "--out", "s.toml")
    scenario = load_scenario("s.toml")
    targets = {target.branch: target for target in scenario.targets}
    assert set(targets) == {"LCCA", "RCCA", "LVA", "RVA"}
    for carotid in ("LCCA", "RCCA"):
        settings = {"scenario": replace(scenario, targets=(targets[carotid],)), "observation": "true"}
        assert any(play_seeds("scripted", "CathTrack-Arch-v0", settings, [seed])[0].success for seed in range(80))
