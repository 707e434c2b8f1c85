import numpy as np
import pytest

from cathgym.agents.evaluation.noise_fit import Track, fit_noise
from cathgym.envs.noise import PAPER_ERRORS_MM, NoiseModel, NoisyTracker, draw_model, load_noise

TRUE = np.array([[(50.0, 0), (48, 0), (46, 0)], [(10, 0), (8, 0), (6, 0)]])


def sample(model, frames=20_000):
    noise = NoisyTracker(model, np.random.default_rng(0))
    seen, found = map(np.array, zip(*(noise(TRUE, np.ones(2, bool)) for _ in range(frames)), strict=True))
    return Track(seen, found, np.broadcast_to(TRUE, seen.shape))


def test_every_preset_has_the_papers_error():
    for name, errors in PAPER_ERRORS_MM.items():
        residual = (sample(load_noise(name)[0], 8000).seen - TRUE)[:, :, 0]
        assert np.linalg.norm(residual, axis=2).mean() == pytest.approx(errors[2], rel=0.05), name
        assert np.abs(residual).mean(axis=(0, 1)) == pytest.approx(errors[:2], rel=0.08), name


def test_fitting_recovers_the_model():
    model = NoiseModel(
        jitter_mm=(0.3, 0.6),
        point_jitter_mm=0.2,
        catheter_factor=1.2,
        memory=0.6,
        bias_mm=(0.4, -0.3),
        dropout=(0.1, 0.2),
        burst_frames=4,
        taken_for_sheathed=0.0,
        outliers=(0.02, 0.04),
        outlier_frames=2,
        swaps=0.03,
    )
    fitted = fit_noise([sample(model)])[0].model_dump()
    for name, value in model.model_dump().items():
        assert fitted[name] == pytest.approx(value, rel=0.3, abs=0.02), name


def test_latency_delays_the_points():
    noise = NoisyTracker(NoiseModel(latency_s=0.2), np.random.default_rng(0))
    assert [noise(TRUE + step, np.ones(2, bool))[0][0, 0, 1] for step in range(4)] == pytest.approx([0, 0, 0.5, 1.5])


def test_a_calibration_error_stays_for_the_episode():
    seen = sample(NoiseModel(offset_mm=2, rotation_deg=3), 5).seen
    assert np.ptp(seen, axis=0).max() == 0 and np.abs(seen[0] - TRUE).max() > 0.5


def test_fits_to_labelled_footage(cli, video, clip, tmp_path):
    cli("track", video, "--entry", "bottom")
    rows = [f"{i};Guidewire;{x + 2:.2f};{y:.2f}".replace(".", ",") for i, (x, y) in enumerate(clip[1][:, 0, 0])]
    (tmp_path / "labels.csv").write_text("\n".join(["My labels", "Frame;Device;X_px;Y_px", "", *rows]))
    cli(
        "noise",
        "fit",
        "--tips",
        "tips.csv",
        "--labels",
        "labels.csv",
        "--mm-per-px",
        0.5,
        "--out",
        "noise.toml",
    )
    assert load_noise("noise.toml")[0].jitter_mm[0] == pytest.approx(1, abs=0.35)


def test_a_rare_long_error_gets_a_model_and_a_weight_of_its_own():
    true = np.zeros((40, 2, 3, 2)) + np.arange(3)[:, None]
    tracks = [Track(true + 0.1, np.ones((40, 2), bool), true) for _ in range(96)]
    tracks[0].seen[10:25, 0] += 30
    models, rng = fit_noise(tracks), np.random.default_rng(0)
    assert models[-1].outlier_frames == 15 and not any(model.outliers[0] for model in models[:-1])
    assert np.mean([draw_model(models, rng) is models[-1] for _ in range(4000)]) == pytest.approx(1 / 96, abs=0.005)
