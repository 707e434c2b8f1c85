"""Centrelines extracted from surfaces and label volumes."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
import vtk
from scipy.spatial.transform import Rotation
from vessels import FORK, depths, errors, line, rows_in_file, surface, write_volume

from cathgym.scenarios import load_scenario
from cathgym.scenarios.importers.lumen import surfaces, voxels
from cathgym.scenarios.importers.sources import read_anatomy

SMALL_FORK = [rows * (0.5, 0.5, 0.5, 0.6) for rows in FORK]
TRUE = np.vstack(SMALL_FORK)


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    """Fewer cells than in use, for speed. It also makes these small shapes pool their voxels as large ones do."""
    monkeypatch.setattr(voxels, "MAX_CELLS", 12_000)
    monkeypatch.setattr(surfaces, "MAX_VOXELS", 40_000)
    monkeypatch.setattr(surfaces, "WALL_POINTS", 30_000)


def check_fork(cli, path, true=TRUE, *flags):
    said = cli("scenario", "import", path, "--out", "s.toml", *flags)
    scenario = load_scenario("s.toml")
    off_mm, radius_error = errors(rows_in_file(scenario), true)
    assert len(scenario.tree.branches) == 2 and off_mm < 0.3 and radius_error < 0.08
    assert np.linalg.norm(scenario.in_source(scenario.tree.entry_mm) - true[0, :3]) < 8
    assert float(re.search(r"Wall: ours lies ([\d.]+) mm", said)[1]) < 0.3
    return said


@pytest.mark.parametrize(
    ("suffix", "flaw"), [("stl", "open"), ("obj", "mixed facing"), ("ply", "inside out"), ("vtp", None), ("vtu", None)]
)
def test_a_surface_gives_its_centrelines(cli, tmp_path, suffix, flaw):
    points, triangles = surface(SMALL_FORK, 0.8)
    if flaw == "open":
        triangles = triangles[(np.abs(points[triangles, 1] - 30) < 28).all(axis=1)]
    triangles[:: 3 if flaw == "mixed facing" else 1] = triangles[:: 3 if flaw == "mixed facing" else 1, ::-1]
    path = tmp_path / f"t.{'stl' if suffix[0] == 'v' else suffix}"
    trimesh.Trimesh(points, triangles, process=False).export(path)
    if suffix == "obj":
        path.write_bytes("# Gefäß\n".encode("latin-1") + path.read_bytes())
    if suffix[0] == "v":
        reader, grid = vtk.vtkSTLReader(), vtk.vtkAppendFilter()
        reader.SetFileName(str(path))
        grid.SetInputConnection(reader.GetOutputPort())
        writer = vtk.vtkXMLPolyDataWriter() if suffix == "vtp" else vtk.vtkXMLUnstructuredGridWriter()
        writer.SetInputConnection((reader if suffix == "vtp" else grid).GetOutputPort())
        writer.SetFileName(str(path := path.with_suffix(f".{suffix}")))
        writer.Write()
    assert ("caps on 3 openings" in check_fork(cli, path)) == (flaw == "open")


def test_tubes_that_overlap_without_being_merged_are_one_lumen(cli, tmp_path):
    trimesh.util.concatenate([trimesh.Trimesh(*surface([rows], 0.8)) for rows in SMALL_FORK]).export(tmp_path / "t.stl")
    check_fork(cli, tmp_path / "t.stl")
    tree = load_scenario("s.toml").tree  # the side branch's buried end is no wall, so it narrows nothing
    assert tree.nodes_mm[tree.spans[tree.branches[0].name], 3][2:-2].min() > 2.2


def test_corners_that_differ_by_rounding_are_welded():
    box = trimesh.creation.box((10, 10, 100))
    corners = box.triangles.reshape(-1, 3) + np.random.default_rng(0).normal(0, 1e-4, (36, 3))
    assert surfaces.surface_lumen(Path("t.stl"), corners, np.arange(36).reshape(-1, 3)).notes == []


@pytest.mark.parametrize("form", ["blurred", "negative", "capitals"])
def test_a_mask_need_not_hold_zeros_and_ones(cli, tmp_path, form):
    inside, origin = depths(SMALL_FORK, [0.7] * 3)
    values = {"blurred": np.clip(inside + 0.5, 0, 1) * 255, "negative": np.where(inside > 0, 0, -1024).astype(np.int16)}
    path = write_volume(tmp_path / "t.mha", values.get(form, np.uint8(inside > 0)), [0.7] * 3, origin)
    check_fork(cli, path.rename(tmp_path / "T.MHA") if form == "capitals" else path)


def test_a_chamber_of_the_heart_is_left_out(cli, tmp_path):
    chamber = line((32, 40, 0, 25), (32, 55, 0, 25), step=5)
    aorta = line((0, 0, 0, 10), (0, 200, 0, 8), step=2)
    inside, origin = depths([aorta, chamber], [2.0] * 3)
    labels = np.uint8(inside > 0)
    labels[round((10 - origin[0]) / 2) + 1 :] *= 2
    path = write_volume(tmp_path / "t.nrrd", labels, [2.0] * 3, origin)
    assert "Cut: label 2," in cli("scenario", "import", path, "--out", "s.toml")
    assert load_scenario("s.toml").tree.nodes_mm[:, 3].max() < 11


def test_entry_chooses_among_the_separate_trees_of_a_mask(cli, tmp_path):
    inside, origin = depths([*SMALL_FORK, line((35, 0, 0, 2), (35, 50, 0, 2))], [0.7] * 3)
    path = write_volume(tmp_path / "t.nrrd", np.uint8(inside > 0), [0.7] * 3, origin)
    assert "--entry chooses the piece" in check_fork(cli, path)
    assert "Found 1 branch" in cli("scenario", "import", path, "--out", "other.toml", "--entry=35,0,0")


@pytest.mark.parametrize(
    ("suffix", "spacing"), [("nii.gz", (0.4, 0.4, 1.2)), ("nrrd", (0.5, 0.5, 0.5)), ("mha", (0.4, 1.0, 0.4))]
)
def test_a_volume_gives_its_centrelines_where_its_header_puts_them(cli, tmp_path, suffix, spacing):
    inside, origin = depths(SMALL_FORK, spacing)
    labels = np.uint8(inside > 0)
    labels[np.unravel_index(inside.argmax(), inside.shape)], labels[0, 0, 0] = 0, 1  # a missed voxel, and a stray one
    turn = Rotation.random(random_state=1).as_matrix() * (1, 1, -1 if suffix == "nrrd" else 1)
    path = write_volume(tmp_path / f"t.{suffix}", labels, spacing, origin, turn)
    assert "1 disconnected piece" in check_fork(cli, path, np.column_stack([TRUE[:, :3] @ turn.T, TRUE[:, 3]]))


def test_a_label_picks_the_vessels_from_among_organs(cli, tmp_path):
    inside, origin = depths(SMALL_FORK, [0.6] * 3)
    labels = np.where(inside > 0, 3, 7).astype(np.uint8)
    path = write_volume(tmp_path / "t.nrrd", labels, [0.6] * 3, origin)
    assert "is not a vessel" in cli("scenario", "import", path, "--out", "s.toml", fails=True)
    check_fork(cli, path, TRUE, "--label", 3)


def test_a_loop_in_a_volume_is_reported_and_a_thin_vessel_is_kept(cli, tmp_path):
    bypass = line((0, 20, 0, 0.6), (12, 26, 0, 0.6), (12, 44, 0, 0.6), (0, 50, 0, 0.6), step=0.3)
    inside, origin = depths([line((0, 0, 0, 4), (0, 70, 0, 3)), bypass], [0.3] * 3)
    path = write_volume(tmp_path / "t.mha", np.uint8(inside > 0), [0.3] * 3, origin)
    assert "Cut: a loop" in cli("scenario", "import", path, "--out", "s.toml")
    _, thin = load_scenario("s.toml").tree.branches
    assert np.median(thin.rows_mm[:, 3]) == pytest.approx(0.6, abs=0.12)


def mesh(shape):
    return lambda folder: shape().export(folder / "t.stl") and folder / "t.stl"


def volume(values):
    return lambda folder: write_volume(folder / "t.nii.gz", values, [1.0] * 3, np.zeros(3))


def text(name, content):
    return lambda folder: (folder / name).write_bytes(content) and folder / name


def cut_short(name):
    def make(folder):
        inside, origin = depths(SMALL_FORK, [0.8] * 3)
        whole = write_volume(folder / name, np.uint8(inside > 0), [0.8] * 3, origin).read_bytes()
        return text(name, whole[: len(whole) * 2 // 3])(folder)

    return make


def huge_stl(folder):
    with (folder / "t.stl").open("wb") as file:
        file.write(bytes(80) + (5_000_000).to_bytes(4, "little"))
        file.truncate(84 + 50 * 5_000_000)
    return folder / "t.stl"


HUGE_NRRD = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2000 2000 2000\nencoding: raw\n\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (mesh(lambda: trimesh.creation.icosphere(2, 30)), "is not a vessel"),
        (mesh(lambda: trimesh.creation.box((80, 60, 6))), "is not a vessel"),
        (mesh(lambda: trimesh.creation.annulus(8, 10, 80)), "is not a vessel"),
        (mesh(lambda: trimesh.Trimesh([(0, 0, 0), (50, 0, 9), (0, 50, 0)], [(0, 1, 2)])), "encloses no volume"),
        (mesh(lambda: trimesh.Trimesh(*surface(SMALL_FORK, 1.0)).apply_scale(0.001)), "--scale 1000 "),
        (huge_stl, "past the limit"),
        (text("t.stl", b"not a mesh"), "no triangles"),
        (text("t.ply", b"ply\nformat"), "not a readable PLY"),
        (text("t.vtp", b"<VTKFile"), "not VTK polydata"),
        (volume(np.zeros((9, 9, 9), np.uint8)), "empty mask"),
        (volume(np.arange(1000, dtype=np.int16).reshape(10, 10, 10)), "grey levels"),
        (volume(np.ones((9, 9, 1), np.uint8)), "not one 3-D volume"),
        (volume(np.uint8(np.random.default_rng(0).random((30, 30, 30)) > 0.6)), "like noise"),
        (cut_short("t.nii"), "cut short"),
        (cut_short("t.nii.gz"), "cut short"),
        (text("t.nrrd", HUGE_NRRD), "past the limit"),
        (text("t.nii", b"not a volume"), "not a readable"),
        (text("t.mha", b"ObjectType = Image\nNDims = 3\n"), "not a readable"),
    ],
)
def test_what_is_no_vessel_gets_a_message_that_says_so(cli, tmp_path, make, cause):
    assert cause in cli("scenario", "import", make(tmp_path), "--out", "s.toml", fails=True)


@pytest.mark.parametrize(("module", "name"), [("trimesh", "t.stl"), ("SimpleITK", "t.nrrd")])
def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    assert "[anatomy]" in cli("scenario", "import", name, "--out", "s.toml", fails=True)


def test_our_centreline_of_a_real_bifurcation_is_vmtks(cli, shared):
    cli("scenario", "import", shared / "anatomy/surfaces/bifurcation.stl", "--out", "s.toml")
    theirs = read_anatomy(shared / "anatomy/surfaces/bifurcation_centreline.vtp").curves
    off_mm, radius_error = errors(rows_in_file(load_scenario("s.toml")), np.vstack([c.rows_mm for c in theirs]))
    assert off_mm < 0.5 and radius_error < 0.1


def test_a_vessel_that_closes_a_loop_at_a_fork_is_kept(cli, tmp_path):
    """The two ways meet where the thin one ends, so its end lies against the other's wall."""
    bypass = line((0, 10, 0, 1.5), (20, 20, 0, 1.5), (20, 50, 0, 1.5), (0, 60, 0, 1.5), step=0.5)
    narrowed = line((0, 0, 0, 4), (0, 12, 0, 4), (0, 16, 0, 1.3), (0, 58, 0, 1.3), (0, 62, 0, 3), (0, 120, 0, 3))
    inside, origin = depths([narrowed, bypass], [0.5] * 3)
    path = write_volume(tmp_path / "t.mha", np.uint8(inside > 0), [0.5] * 3, origin)
    cli("scenario", "import", path, "--out", "s.toml")
    found = rows_in_file(load_scenario("s.toml"))
    assert errors(found, bypass)[0] < 0.5 and errors(found, narrowed[20:55])[0] < 0.5
