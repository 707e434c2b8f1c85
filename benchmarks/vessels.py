"""Drawn vessels with known centrelines, in the files that users hold. The tests use them too."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from skimage.measure import marching_cubes

from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import arc_lengths, rows_at


def line(*corners: Sequence[float], step: float = 1.0) -> np.ndarray:
    """Rows of x, y, z and radius through the corners."""
    rows = np.array(corners, float)
    arc = arc_lengths(rows)
    return rows_at(rows, arc, np.linspace(0, arc[-1], round(arc[-1] / step) + 1))


FORK = [line((0, 0, 0, 6), (0, 70, 0, 5), (-25, 130, 5, 4)), line((0, 70, 0, 3.5), (40, 120, 15, 3))]
_BEND = [(-35 * np.cos(angle), 0, 35 * np.sin(angle), 12.5 - angle / 2) for angle in np.linspace(0, np.pi, 13)]
ARCH = {
    "aorta": line((-32, 0, -25, 13), *_BEND, (30, 8, -180, 9)),
    "right carotid": line((-17.5, 0, 30.3, 6.5), (-30, 0, 70, 5.5), (-28, 4, 135, 3.5)),
    "right subclavian": line((-30, 0, 70, 4.5), (-85, 8, 85, 4)),
    "left carotid": line((0, 0, 35, 4.5), (5, -4, 130, 3.5)),
    "left subclavian": line((17.5, 0, 30.3, 5), (30, 3, 80, 4.5), (80, 8, 95, 4)),
}


def write_markups(folder: Path, curves: dict[str, np.ndarray]) -> Path:
    folder.mkdir()
    for name, rows in curves.items():
        markup = {
            "controlPoints": [{"position": point} for point in rows[:, :3].tolist()],
            "measurements": [{"name": "Radius", "controlPointValues": rows[:, 3].tolist()}],
        }
        (folder / f"{name}.mrk.json").write_text(json.dumps({"markups": [markup]}))
    return folder


def write_swc(path: Path, curves: list[np.ndarray]) -> Path:
    """Each later curve hangs from the nearest point of the first."""
    parents: list[int] = []
    for rows in curves:
        joint = np.linalg.norm(curves[0][:, :3] - rows[0, :3], axis=1).argmin() + 1 if parents else -1
        parents += [joint, *range(len(parents) + 1, len(parents) + len(rows))]
    np.savetxt(path, np.column_stack([np.arange(len(parents)) + 1, np.zeros(len(parents)), np.vstack(curves), parents]))
    return path


def write_vtp(path: Path, curves: list[np.ndarray], share_points: bool = False) -> Path:
    rows = np.vstack(curves)
    indices = np.arange(len(rows))
    if share_points:
        rows, indices = np.unique(rows, axis=0, return_inverse=True)

    def array(name: str, values: np.ndarray, kind: str = "Float64", width: int = 1) -> str:
        head = f'type="{kind}" Name="{name}" NumberOfComponents="{width}" format="ascii"'
        return f"<DataArray {head}>{' '.join(map(str, np.ravel(values)))}</DataArray>"

    path.write_text(
        f'<VTKFile type="PolyData"><PolyData><Piece NumberOfPoints="{len(rows)}" NumberOfLines="{len(curves)}">'
        f"<PointData>{array('MaximumInscribedSphereRadius', rows[:, 3])}</PointData>"
        f"<Points>{array('Points', rows[:, :3], width=3)}</Points>"
        f"<Lines>{array('connectivity', indices, 'Int64')}"
        f"{array('offsets', np.cumsum([len(x) for x in curves]), 'Int64')}</Lines></Piece></PolyData></VTKFile>"
    )
    return path


def depths(
    curves: list[np.ndarray], spacing_mm: Sequence[float], shape: Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """How far inside the vessels each voxel lies, indexed x, y, z; and the place of the first voxel."""
    rows, spacing = np.vstack(curves), np.array(spacing_mm)
    margin = rows[:, 3].max() + 3 * spacing
    origin = rows[:, :3].min(axis=0) - margin
    inside = np.full(shape or np.ceil((np.ptp(rows[:, :3], axis=0) + 2 * margin) / spacing).astype(int), -9, np.float32)
    for *centre, radius in rows:
        low, high = ((centre - origin + side * (radius + 2 * spacing)) / spacing for side in (-1, 1))
        box = tuple(slice(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))
        x, y, z = (
            index * step + start for index, step, start in zip(np.ogrid[box], spacing, origin - centre, strict=True)
        )
        np.maximum(inside[box], radius - np.sqrt(x**2 + y**2 + z**2), out=inside[box])
    return inside, origin


def surface(curves: list[np.ndarray], pitch_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Points and triangles."""
    inside, origin = depths(curves, [pitch_mm] * 3)
    points, triangles = marching_cubes(inside, 0, spacing=(pitch_mm,) * 3)[:2]
    return points + origin, triangles


def write_volume(
    path: Path, labels: np.ndarray, spacing_mm: Sequence[float], origin_mm: np.ndarray, turn: np.ndarray | None = None
) -> Path:
    """`labels` is indexed x, y, z. `turn` rotates the whole about zero."""
    import SimpleITK

    turn = np.eye(3) if turn is None else turn
    image = SimpleITK.GetImageFromArray(labels.T)
    image.SetSpacing(spacing_mm)
    image.SetOrigin((turn @ origin_mm).tolist())
    image.SetDirection(turn.ravel().tolist())
    SimpleITK.WriteImage(image, str(path), True)
    return path


def errors(found: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The median distance of true rows from the found centrelines in mm, and the median error in radius as a share."""
    gaps = np.linalg.norm(true[:, None, :3] - found[:, :3], axis=2)
    return float(np.median(gaps.min(axis=1))), float(np.median(np.abs(found[gaps.argmin(axis=1), 3] / true[:, 3] - 1)))


def rows_in_file(scenario: Scenario) -> np.ndarray:
    """An imported scenario's centrelines, densely, where they lay in the user's file."""
    rows = np.vstack([line(*branch.rows_mm, step=0.1) for branch in scenario.tree.branches])
    return np.column_stack([scenario.in_source(rows), rows[:, 3]])
