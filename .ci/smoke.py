"""A short use of every dependency. `make lowest` runs it with the oldest versions that pyproject.toml allows."""

import csv
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import cv2
import gymnasium as gym
import imagecodecs
import numpy as np
import SimpleITK
import trimesh
import vtk
from pydicom.uid import JPEGLosslessSV1
from sb3_contrib import TQC

from cathgym.cli import run
from cathgym.trackers.segmentation.preprocess import to_grey

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from footage import read, write_compressed, write_dicom, write_video


def cathgym(command: str) -> None:
    print(f"cathgym {command}", flush=True)
    assert run(["--debug", *command.split()]) == 0


def step_envs() -> np.ndarray:
    """Returns the last environment's frames."""
    for env_id, imaging in (("CathTrack-Phantom-v0", "camera"), ("CathTrack-Arch-v0", "fluoro")):
        env, frames = gym.make(env_id, observation="tracked", imaging=imaging), []
        env.reset(seed=3)
        for _ in range(6):
            info = env.step(np.float32([0.8, 0.3, 0.6, 0]))[-1]
            frames.append(to_grey(env.get_wrapper_attr("frame")))
        assert info["found"].any(), env_id
    return np.array(frames)


def track(frames: np.ndarray) -> None:
    write_video("run.mp4", frames, crf="10")
    write_dicom("run.dcm", frames)
    cv2.imwritemulti("run.tif", list(frames))
    for name in ("run.mp4", "run.dcm", "run.tif"):
        cathgym(f"track {name} --out {name}.csv --overlay {name}.avi")
        rows = list(csv.DictReader(Path(f"{name}.csv").read_text().splitlines()))
        assert len(rows) == 2 * len(frames) and any(row["found"] == "1" for row in rows), name


def read_compressed_dicom() -> None:
    """Lossless JPEG, the usual form of an X-ray run, which GDCM decodes."""
    frames = np.arange(2 * 32 * 32, dtype=np.uint16).reshape(2, 32, 32)
    pieces = [imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1, bitspersample=12) for frame in frames]
    assert np.array_equal(read(write_compressed("lossless.dcm", frames, JPEGLosslessSV1, pieces))[1], frames)


def import_scenario() -> None:
    points, lines, radii = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkDoubleArray()
    radii.SetName("Radius")
    for end_x in (-40, 40):
        ids = [points.InsertNextPoint(*point) for point in ((0, 0, 0), (0, 0, 80), (end_x, 0, 140))]
        lines.InsertNextCell(len(ids), ids)
        for radius in (6, 5, 4):
            radii.InsertNextValue(radius)
    tree, writer = vtk.vtkPolyData(), vtk.vtkXMLPolyDataWriter()
    tree.SetPoints(points)
    tree.SetLines(lines)
    tree.GetPointData().AddArray(radii)
    writer.SetFileName("fork.vtp")
    writer.SetInputData(tree)
    writer.Write()
    cathgym("scenario import fork.vtp --out fork.toml")
    cathgym("scenario show fork.toml")


def import_lumens() -> None:
    """A straight tube, as a surface and as a mask."""
    trimesh.creation.cylinder(radius=4, height=60).export("tube.stl")
    x, y = np.ogrid[-6:7, -6:7]
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.tile(np.uint8(np.hypot(x, y) < 4), (60, 1, 1))), "tube.nii.gz")
    for name in ("tube.stl", "tube.nii.gz"):
        cathgym(f"scenario import {name} --out {name}.toml")


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    track(step_envs())
    read_compressed_dicom()
    import_scenario()
    import_lumens()
    cathgym("evaluate bundled --episodes 1 --workers 1")
    TQC("MlpPolicy", gym.make("CathTrack-Phantom-v0", observation="true"), buffer_size=10).save("tqc.zip")
    cathgym("evaluate tqc.zip --episodes 1 --workers 1")
    cathgym("train CathTrack-Phantom-v0 --out run --steps 64 --episodes 0 --workers 1")
    cathgym("study bundled --out study --episodes 1 --only bias --workers 1")
    cathgym("segmenter train --steps 1 --crop-px 64 --out compact")
    cathgym("segmenter train --steps 1 --crop-px 64 --arch segformer-b0 --out segformer")
