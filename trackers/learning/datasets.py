"""Labelled folders: images with masks (CathAction among them), Guide3D, and labelme."""

import base64
import json
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from natsort import natsorted
from PIL import Image

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import as_rgb
from cathgym.trackers.io.sources import IMAGE_SUFFIXES, list_images, read_images
from cathgym.trackers.learning.outlines import points_of_mask, sample_from_lines
from cathgym.trackers.learning.splits import Item, part_of, picture_digest, split_items
from cathgym.trackers.segmentation.preprocess import check_frame, to_grey, working_zoom
from cathgym.trackers.types import CATHETER_LABEL, GUIDEWIRE_LABEL, UNSPECIFIED_LABEL, Data, Sample

IMAGE_FOLDERS, MASK_FOLDERS = ("images", "image", "img", "imgs"), ("masks", "mask", "labels")
LABELS = {"guidewire": GUIDEWIRE_LABEL, "wire": GUIDEWIRE_LABEL, "catheter": CATHETER_LABEL}
SURVEYED, LEAST_SURVEYED = 100, 10  # masks read to learn what their values mean: in all, and from each folder
SOFT_EDGE_VALUES = 8  # masks with so many values are of one class, and have been smoothed or compressed


class Samples(Sequence[Sample]):
    """Items read on use, at the size that the tracker would see them."""

    def __init__(self, items: list[Item]) -> None:
        self.items = items
        self._read = lru_cache(maxsize=128)(lambda index: _at_working_size(items[index].load()))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self._read(index)


@dataclass(frozen=True)
class Dataset:
    name: str
    items: list[Item]
    classes: int
    notes: list[str]

    def split(self) -> tuple[Samples, Samples]:
        """Training and validation. Neither holds a frame of the test."""
        if len(self.items) < 2:
            raise UserError(f"{self.name} has one labelled frame; training needs at least two")
        training, validation, _ = split_items(self.items)
        return Samples(training), Samples(validation)

    def held_out(self, used: Container[str] = ()) -> list[Item]:
        """The test, without the pictures that a segmenter has `used`: adding or moving labels moves the split."""
        items = [item for item in split_items(self.items).test if picture_digest(item) not in used]
        if not items:
            raise UserError(f"training has used every frame that {self.name} could hold out: add a folder named test")
        return items

    def as_data(self, rehearsal: Data | None = None) -> Data:
        """With `rehearsal`, a quarter of the pictures come from it, so that fine-tuning forgets less."""
        training, validation = self.split()

        def draw(number: int) -> Sample:
            rng = np.random.default_rng(number)
            return (
                rehearsal.draw(number)
                if rehearsal and rng.random() < 0.25
                else training[int(rng.integers(len(training)))]
            )

        return Data(self.name, draw, validation)


def open_dataset(root: Path) -> Dataset:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder of labelled frames")
    if (root / "raw.json").is_file():
        return Dataset(root.name, _guide3d(root), 2, [])
    folders = natsorted([root, *(path for path in root.rglob("*/") if path.is_dir())])
    if masked := [pairs for folder in folders if folder.name.lower() in MASK_FOLDERS and (pairs := _pairs(folder))]:
        return _masked(root, masked)
    files = [
        path for path in natsorted(root.rglob("*.json")) if path.name[0] != "." and b'"shapes"' in path.read_bytes()
    ]
    if not files:
        raise UserError(f"{root} has no images/ with masks/, no labelme files and no Guide3D raw.json")
    return Dataset(root.name, [_labelme(root, path) for path in files], 3, [])


def _grey(path: Path) -> np.ndarray:
    return to_grey(check_frame(read_images(path)[0]))


def _item(root: Path, load: Callable[[], Sample], *files: Path) -> Item:
    """Frames of one video differ only in their last number. The labels' file, which comes last, lies under `root`."""
    labels = files[-1].relative_to(root)
    return Item(load, files, str(labels.parent / re.sub(r"\d+(\D*)$", r"\1", files[0].stem)), part_of(labels.parent))


def _at_working_size(sample: Sample) -> Sample:
    zoom = working_zoom(sample.image.shape, None)
    if zoom == 1:
        return sample
    shrink = partial(cv2.resize, dsize=None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    coverage = shrink(np.where(sample.mask, 255, 0).astype(np.uint8))
    mask = shrink(cv2.dilate(sample.mask, None), interpolation=cv2.INTER_NEAREST) * (coverage > 63)
    return Sample(shrink(sample.image), mask, (sample.tips_px + 0.5) * zoom - 0.5, coverage)


def _pairs(folder: Path) -> list[tuple[Path, Path]]:
    files = (path for path in folder.iterdir() if path.suffix.lower() in (*IMAGE_SUFFIXES, ".npy"))
    masks = {path.stem.lower().removesuffix("_mask"): path for path in files}
    beside = [path for path in folder.parent.iterdir() if path.is_dir() and path.name.lower() in IMAGE_FOLDERS]
    images = [image for path in beside for image in list_images(path)]
    if missing := [image for image in images if image.stem.lower() not in masks]:
        raise UserError(f"{missing[0]} has no mask in {folder}: add one, or move the image away")
    return [(image, masks[image.stem.lower()]) for image in images]


def _read_mask(path: Path) -> np.ndarray:
    try:
        # Pillow keeps a palette image's indices, where OpenCV would give its colours.
        mask = np.load(path) if path.suffix.lower() == ".npy" else np.array(Image.open(path))
    except (OSError, ValueError, EOFError):
        raise UserError(f"{path} is not a readable mask") from None
    if mask.ndim == 3:
        if (mask[..., :3] != mask[..., :1]).any():
            raise UserError(f"{path} is in colour: save masks as grey, with 1 for catheter and 2 for guidewire")
        mask = mask[..., 0]
    return mask


def _surveyed(masks: list[Path], most: int) -> Iterator[np.ndarray]:
    return map(_read_mask, masks[:: max(len(masks) // most, 1)])


def _masked(root: Path, folders: list[list[tuple[Path, Path]]]) -> Dataset:
    """Each folder of masks has its own values, as CathAction's archives do."""
    area, outline, highest = np.zeros(3), np.zeros(3), []
    for pairs in folders:
        values: set[float] = set()
        for mask in _surveyed([path for _, path in pairs], max(SURVEYED // len(folders), LEAST_SURVEYED)):
            values.update(np.unique(mask).tolist())
            for label in (1, 2) if mask.max() <= 2 else ():
                pixels = (mask == label).view(np.uint8)
                area[label] += pixels.sum()
                outline[label] += (cv2.dilate(pixels, None) - pixels).sum()
        if max(values) != 2 and 2 < len(values) < SOFT_EDGE_VALUES:
            raise UserError(
                f"the masks in {pairs[0][1].parent} hold {sorted(values)}: "
                "use 1 for catheter and 2 for guidewire, or one value"
            )
        highest.append(max(values))
    classes = 3 if 2 in highest else 2
    swapped = classes == 3 and 0 < area[1] * outline[2] < area[2] * outline[1]

    def load(image_path: Path, mask_path: Path, names_devices: bool) -> Sample:
        image, mask = _grey(image_path), _read_mask(mask_path)
        if mask.shape != image.shape or (names_devices and mask.max() > 2):
            raise UserError(f"{mask_path} differs from its image in size, or from the other masks in its values")
        if not names_devices:
            mask = UNSPECIFIED_LABEL * (mask > mask.max() / 2)
        elif swapped:
            mask = np.array([0, 2, 1])[mask.astype(int)]
        mask = mask.astype(np.uint8)
        return Sample(image, mask, points_of_mask(mask)[:, 0])

    items = [
        _item(root, partial(load, image, mask, classes == 3 and top <= 2), image, mask)
        for pairs, top in zip(folders, highest, strict=True)
        for image, mask in pairs
    ]
    return Dataset(root.name, items, classes, ["class 2 is the thicker, so it is read as the catheter"] * bool(swapped))


def _guide3d(root: Path) -> list[Item]:
    def load(path: Path, line: np.ndarray) -> Sample:
        return sample_from_lines(_grey(path), {UNSPECIFIED_LABEL: line[::-1]})  # its first point is the tip

    try:
        return [
            Item(
                partial(load, root / view["image"], np.array(view["points"], float).reshape(-1, 2)),
                (root / view["image"], root / "raw.json"),
                f"{video:06d}",
            )
            for video, record in enumerate(json.loads((root / "raw.json").read_bytes()))
            for frame in record["frames"]
            for view in (frame["camera1"], frame["camera2"])
            if len(view["points"]) > 1
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{root / 'raw.json'} is not in Guide3D's layout: {error!r}") from None


def _embedded_picture(path: Path) -> np.ndarray:
    try:
        data = np.frombuffer(base64.b64decode(json.loads(path.read_bytes())["imageData"]), np.uint8)
    except (ValueError, TypeError):
        data = np.empty(0, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR) if data.size else None
    if image is None:
        raise UserError(f"the imageData in {path} is not a readable picture")
    return to_grey(check_frame(as_rgb(image)))


def _labelme(root: Path, path: Path) -> Item:
    lines: dict[int, np.ndarray] = {}
    try:
        document = json.loads(path.read_bytes())
        image = path.parent / (document.get("imagePath") or "").replace("\\", "/")
        for shape in document["shapes"]:
            label, points = (
                LABELS.get(shape["label"].strip().lower()),
                np.array(shape["points"], float).reshape(-1, 2),
            )
            if label is None or label in lines or shape["shape_type"] not in ("linestrip", "line") or len(points) < 2:
                raise UserError(f"a {shape['shape_type']} named {shape['label']!r}")
            lines[label] = points - 0.5  # labelme's origin is the pixel's corner
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} needs at most one linestrip each for guidewire and catheter, not {error}") from None
    if document.get("imageData"):  # labelme itself then shows this picture, whatever lies at imagePath
        return _item(root, lambda: sample_from_lines(_embedded_picture(path), lines), path)
    if not image.is_file():
        raise UserError(f"{path} holds no imageData, and its picture {image} does not exist")
    return _item(root, lambda: sample_from_lines(_grey(image), lines), image, path)
