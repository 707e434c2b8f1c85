"""Any file that `scenario import` takes, read by its name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy
from cathgym.scenarios.importers.centrelines import anatomy_of, polydata_curves, read_curves
from cathgym.scenarios.importers.lumen.skeleton import extract_anatomy
from cathgym.scenarios.importers.lumen.surfaces import SURFACE_SUFFIXES, read_surface, surface_lumen
from cathgym.scenarios.importers.lumen.volumes import VOLUME_SUFFIXES, read_volume
from cathgym.scenarios.importers.polydata import POLYDATA_SUFFIXES, read_polydata
from cathgym.scenarios.importers.units import check_unit

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
MAX_MESH_MB = 1000


def read_anatomy(
    path: Path,
    scale: float | None = None,
    mm_per_px: float | None = None,
    labels: Sequence[int] = (),
    entry_mm: np.ndarray | None = None,
) -> Anatomy:
    """`scale` turns the file's unit into mm. Without it the unit is mm, unless the size makes that unlikely.

    `entry_mm` chooses among the separate pieces of a surface or a volume.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist")
    name, factor = path.name.lower(), scale or 1.0
    if labels and not name.endswith(VOLUME_SUFFIXES):
        raise UserError(f"--label applies only to a label volume, which {path} is not")
    if name.endswith(SURFACE_SUFFIXES + POLYDATA_SUFFIXES) and path.stat().st_size > MAX_MESH_MB * 1e6:
        raise UserError(f"{path} is past the limit of {MAX_MESH_MB} MB")
    if path.is_dir() or name.endswith((".json", ".swc")):
        anatomy = read_curves(path, factor)
    elif name.endswith(POLYDATA_SUFFIXES):
        data = read_polydata(path)
        if len(data.edges) > len(data.triangles):
            anatomy = polydata_curves(path, data, factor)
        else:
            anatomy = extract_anatomy(path, surface_lumen(path, data.points * factor, data.triangles), entry_mm)
    elif name.endswith(SURFACE_SUFFIXES):
        anatomy = extract_anatomy(path, read_surface(path, factor), entry_mm)
    elif name.endswith(VOLUME_SUFFIXES):
        anatomy = extract_anatomy(path, read_volume(path, factor, labels), entry_mm)
    elif name.endswith(IMAGE_SUFFIXES):
        from cathgym.scenarios.importers.silhouette import read_silhouette

        anatomy = anatomy_of(path, read_silhouette(path, mm_per_px), factor, frame="the picture, from its top left")
    else:
        kinds = ", ".join([".mrk.json", ".swc", *POLYDATA_SUFFIXES, *SURFACE_SUFFIXES, *VOLUME_SUFFIXES])
        raise UserError(f"{path} is not a folder of .mrk.json files, an image, or one of {kinds}")
    check_unit(anatomy, is_stated=scale is not None or name.endswith(VOLUME_SUFFIXES + IMAGE_SUFFIXES), scale=factor)
    return anatomy
