import base64
import json

import cv2
import numpy as np
import pytest
import torch
from drawn import curve, line, scene
from PIL import Image

from cathgym.imaging.synthetic.samples import synthetic_sample
from cathgym.trackers import Tracker
from cathgym.trackers.learning.datasets import open_dataset
from cathgym.trackers.learning.recipes import RECIPES, Optimiser, Recipe, softmax_dice_loss
from cathgym.trackers.learning.training import Plan, train_segmenter
from cathgym.trackers.segmentation.manifest import SegmenterManifest
from cathgym.trackers.segmentation.networks import build_network, load_network, save_network
from cathgym.trackers.types import CATHETER_LABEL, GUIDEWIRE_LABEL, UNSPECIFIED_LABEL, Data

PATH = curve((128, 255), -90, (190, 50))
MASK = line(line(np.zeros((256, 256), np.uint8), PATH, GUIDEWIRE_LABEL, 2, False), PATH[:120], CATHETER_LABEL, 5, False)


@pytest.fixture(scope="module")
def data():
    samples = [synthetic_sample(i, 96, wide=False) for i in range(16)]
    return Data("few", lambda number: samples[number % 16], samples, varied=True)


@pytest.mark.parametrize(
    ("architecture", "classes"),
    [("unet", 2), ("unet", 3), ("unet-transformer", 3), ("segformer-b0", 2), ("segformer-b5", 3)],
)
def test_the_papers_networks_take_a_step_and_track(architecture, classes, tmp_path):
    manifest = SegmenterManifest(architecture=architecture, classes=classes)
    network = build_network(manifest)
    before, logits = network.head.weight.clone(), network(torch.randn(2, 1, 64, 64))
    Optimiser(network, RECIPES["paper"], torch.device("cpu")).step(
        softmax_dice_loss(logits, torch.rand(2, 6, 64, 64).round()), 0
    )
    assert logits.shape == (2, classes, 64, 64) and not torch.equal(before, network.head.weight)
    if architecture != "segformer-b5":
        save_network(network, manifest, tmp_path)
        result = Tracker(segmenter=tmp_path).update(scene(PATH)[:70, :90])
        assert result.points_px.shape == (2, 3, 2) and not (classes == 2 and result.found[1])


def test_training_learns_and_resumes_after_a_stop(data, tmp_path):
    plan, losses = Plan(steps=60, batch=4, crop_px=64), []

    def stop_late(done, loss):
        losses.append(loss)
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_segmenter(data, tmp_path, SegmenterManifest(), plan, report=stop_late)
    with pytest.raises(ValueError, match="other settings"):
        train_segmenter(data, tmp_path, SegmenterManifest(), Plan(steps=61))
    shares = []
    trained = train_segmenter(data, tmp_path, SegmenterManifest(), plan, report=lambda done, _: shares.append(done))
    assert len(shares) == 40 and trained.training["validation_loss"] < losses[-1]
    with pytest.raises(ValueError, match="not empty"):
        train_segmenter(data, tmp_path, SegmenterManifest(), plan)


def test_the_papers_recipe_stops_early(data, tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "paper", Recipe(1e-4, 1e-5, muon=False, patience=1))
    monkeypatch.setattr("cathgym.trackers.learning.training.softmax_dice_loss", lambda logits, _: 0 * logits.sum() + 1)
    shares, plan = [], Plan(steps=100, recipe="paper", batch=2, crop_px=64)
    train_segmenter(
        data,
        tmp_path,
        SegmenterManifest(architecture="unet", base_channels=4),
        plan,
        report=lambda d, _: shares.append(d),
    )
    assert len(shares) == 40 and load_network(tmp_path)


def write_pair(images, masks, stem, mask, suffix=".png"):
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(images / f"{stem}.png"), scene(PATH, 120))
    if suffix == ".npy":
        np.save(masks / f"{stem}.npy", mask)
    else:
        Image.fromarray(mask).save(masks / f"{stem}{suffix}")


@pytest.mark.parametrize("labels", [(0, 1, 2), (0, 2, 1)])
def test_reads_cathaction_with_the_thicker_class_as_catheter(tmp_path, labels):
    for part in ("phantom_train", "phantom_test"):
        folder = tmp_path / "segmentation" / part
        write_pair(folder / "images", folder / "masks", "a_1", np.array(labels, np.uint8)[MASK], ".npy")
    training, validation = open_dataset(tmp_path).split()
    assert len(training) == len(validation) == 1
    assert np.array_equal(training[0].mask, MASK)
    assert np.abs(training[0].tips_px - PATH[[-1, 119]]).max() < 4


def test_binary_masks_are_two_classes_and_split_by_video(tmp_path):
    for video in "abcde":
        for frame in range(2):
            write_pair(
                tmp_path / "img",
                tmp_path / "mask",
                f"{video}_{frame}",
                np.uint8(255) * (MASK > 0),
                "_mask.png",
            )
    dataset = open_dataset(tmp_path)
    training, validation = ({item.video for item in part.items} for part in dataset.split())
    assert dataset.classes == 2 and (len(training), len(validation)) == (3, 1) and not training & validation


def test_guide3d_begins_each_line_at_the_tip(tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), scene(PATH))
    inner = PATH[40::10]  # either end could be a tip
    views = {f"camera{i}": {"image": "0.png", "points": inner[::way].tolist()} for i, way in ((1, 1), (2, -1))}
    (tmp_path / "raw.json").write_text(json.dumps([{"frames": [views]}]))
    assert np.array([item.load().tips_px[0] for item in open_dataset(tmp_path).items]) == pytest.approx(inner[[0, -1]])


def test_cathactions_archives_share_a_folder(cli, tmp_path):
    for number in range(2):
        write_pair(tmp_path / "d/animal_train/images", tmp_path / "d/animal_train/masks", f"a_{number}", MASK, ".npy")
        write_pair(tmp_path / "d/img", tmp_path / "d/mask", f"h_{number}", np.uint8(255) * (MASK > 0), "_mask.png")
    dataset = open_dataset(tmp_path / "d")
    highest = [item.load().mask.max() for item in dataset.items]
    assert dataset.classes == 3 and highest == [GUIDEWIRE_LABEL] * 2 + [UNSPECIFIED_LABEL] * 2
    assert json.loads(cli("segmenter", "evaluate", "--data", "d", "--json"))["frames"] == 4


def test_a_device_that_the_labels_do_not_name_is_not_taught_as_a_guidewire():
    targets = torch.zeros(1, 6, 8, 8).index_fill(1, torch.tensor([0]), 1)
    as_catheter, as_wire = (9 * torch.eye(3)[label].view(1, 3, 1, 1).expand(1, 3, 8, 8) for label in (1, 2))
    assert softmax_dice_loss(as_catheter, targets) == pytest.approx(softmax_dice_loss(as_wire, targets))


def test_labelme_may_embed_its_picture(tmp_path):
    shapes = [{"label": "guidewire", "shape_type": "linestrip", "points": (PATH[::10] + 0.5).tolist()}]
    document = {"imagePath": "gone.png", "shapes": shapes}
    picture = base64.b64encode(cv2.imencode(".png", scene(PATH))[1]).decode()
    (tmp_path / "a.json").write_text(json.dumps(document | {"imageData": picture}))
    sample = open_dataset(tmp_path).items[0].load()
    assert np.array_equal(sample.image, scene(PATH)) and sample.tips_px[0] == pytest.approx(PATH[-1])
    (tmp_path / "a.json").write_text(json.dumps(document | {"imageData": None}))
    with pytest.raises(ValueError, match=r"gone\.png does not exist"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("folders", "validation", "test"),
    [
        ("a_test_rig testbed valve x y", "x", "y"),
        ("Val test train", "Val", "test"),
        ("a b val", "val", "b"),
        ("animal_test animal_train phantom_train", "phantom_train", "animal_test"),
    ],
)
def test_the_held_out_frames_neither_train_nor_validate(tmp_path, folders, validation, test):
    for name in folders.split():
        write_pair(tmp_path / name / "images", tmp_path / name / "masks", "a_1", MASK)
    dataset = open_dataset(tmp_path)
    parts = *(part.items for part in dataset.split()), dataset.held_out()
    found = [{item.files[0].parents[1].name for item in part} for part in parts]
    assert found == [set(folders.split()) - {validation, test}, {validation}, {test}]


def test_catheters_need_their_backgrounds(cli):
    assert "--backgrounds" in cli("segmenter", "train", "labels", "--catheters", "lines.csv", fails=True)


def test_labels_round_trip_into_fine_tuning(cli, video, clip, tmp_path):
    cli("segmenter", "label", video, "--out", "labels", "--count", 4, "--entry", "bottom")
    frames = [int(path.stem[-6:]) for path in sorted((tmp_path / "labels").glob("*.json"))]
    assert len(frames) == 4 and np.ptp(frames) > 6
    for frame, item in zip(frames, open_dataset(tmp_path / "labels").items, strict=True):
        assert np.abs(item.load().tips_px - clip[1][frame, :, 0]).max() < 3
    assert "not empty" in cli("segmenter", "label", video, "--out", "labels", fails=True)
    train = ("segmenter", "train", "labels", "--init", "bundled", "--steps", 5, "--out", "tuned")
    assert cli(*train) == cli(*train)
    scores = json.loads(cli("segmenter", "evaluate", "tuned", "--data", "labels", "--json"))
    assert scores["dice"] > 0.6 and scores["guidewire"]["mae_xy"] < 2 and scores["unit"] == "px"
    held_out = ("segmenter", "evaluate", "tuned", "--data", "labels", "--held-out", "--json")
    assert json.loads(cli(*held_out))["frames"] == 1
    first, *_, last = sorted((tmp_path / "labels").glob("*.json"))
    first.write_text(first.read_text().replace("model-labelled", "corrected"))
    assert "the data has changed" in cli(*train, fails=True)
    last.unlink()  # the frame that chose the weights is now the last
    assert "training has used every frame" in cli(*held_out, fails=True)


def test_scores_synthetic_sequences(cli):
    scores = json.loads(cli("segmenter", "evaluate", "--episodes", 2, "--seed", 500, "--json"))
    assert scores["iou"] < scores["dice"]
    assert scores["guidewire"]["median"] < 0.3 and scores["catheter"]["miss_rate"] < 0.1


def test_the_bundled_masks_match_the_simulators(cli):
    assert json.loads(cli("segmenter", "evaluate", "--episodes", 2, "--seed", 500, "--json"))["f1"] > 0.7
