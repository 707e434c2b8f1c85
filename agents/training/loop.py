"""One training run with Stable-Baselines3, from its first step or from its last checkpoint."""

import csv
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from cathgym.agents.features import RouteFeatures
from cathgym.agents.policies import COPIES, Interface, PolicyManifest, StoredPolicy
from cathgym.agents.run_scenario import keep_scenario
from cathgym.agents.training.config import Run
from cathgym.agents.training.events import TENSORBOARD, EventLog
from cathgym.agents.training.folder import input_digests, refuse_another_run
from cathgym.agents.training.vec_env import ShardedVecEnv, WithFeatures
from cathgym.errors import UserError
from cathgym.storage.checkpoint import CHECKPOINT, read_checkpoint, write_checkpoint
from cathgym.storage.folders import filling, locked, refuse_other_files
from cathgym.storage.manifest import MANIFEST
from cathgym.storage.output import replacing, write_whole
from cathgym.trackers.segmentation.manifest import WEIGHTS

PROGRESS = "progress.csv"
CHECKPOINT_EVERY_S = 15.0
HIDDEN = [128, 128]


def _build(run: Run, env: VecEnv) -> PPO | SAC:
    policy: dict[str, Any] = {"activation_fn": torch.nn.ReLU, "net_arch": HIDDEN}
    shared: dict[str, Any] = {"gamma": 0.98, "seed": run.seed, "device": "cpu", "stats_window_size": 300}
    if run.algorithm == "sac":
        buffer = min(run.total_steps + 1000, 500_000)
        return SAC(
            "MlpPolicy",
            env,
            1e-3,
            buffer,
            1000,
            gradient_steps=2,
            ent_coef="auto_0.02",
            policy_kwargs=policy,
            **shared,
        )
    peak = 2e-4 if run.init else 1e-3
    rollout = int(np.clip(run.total_steps // env.num_envs, 2, 128))
    return PPO(
        "MlpPolicy",
        env,
        lambda left: peak * max(left, 0.02),
        rollout,
        batch_size=max(rollout * env.num_envs // 8, 2),
        n_epochs=5,
        gae_lambda=0.9,
        ent_coef=0.003,
        policy_kwargs=policy | {"log_std_init": -0.4, "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        **shared,
    )


class _Keeper(BaseCallback):
    """Records the learning curve, and saves the policy with what a resumed run needs."""

    def __init__(self, run: Run, out: Path, manifest: PolicyManifest, report: Callable[[int], None] | None) -> None:
        super().__init__()
        self._run, self._out, self._manifest, self._report = run, out, manifest, report
        self.rows: list[list[float]] = []
        self._saved_at = time.monotonic()

    def _on_training_start(self) -> None:
        self._started = time.monotonic() - (self.rows[-1][1] if self.rows else 0)

    def _on_step(self) -> bool:
        if self._report:
            self._report(self.num_timesteps)
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - (self.rows[-1][0] if self.rows else 0) >= self._run.total_steps / 100:
            self._record()
        if time.monotonic() - self._saved_at > CHECKPOINT_EVERY_S:
            self._save()

    def _on_training_end(self) -> None:
        self._record()
        self._save()

    def _record(self) -> None:
        successes, episodes = self.model.ep_success_buffer, self.model.ep_info_buffer
        if successes and episodes:
            returns = float(np.mean([episode["r"] for episode in episodes]))
            seconds = round(time.monotonic() - self._started, 1)
            self.rows.append(
                [self.model.num_timesteps, seconds, round(float(np.mean(successes)), 4), round(returns, 3)]
            )

    def _save(self) -> None:
        model = self.model
        state = {"run": self._run.model_dump(), "steps": model.num_timesteps, "rows": self.rows}
        state["contents"] = self._manifest.training["contents"]
        state |= {"parameters": model.get_parameters(), "log_ent_coef": getattr(model, "log_ent_coef", None)}
        weights = save({name: t.contiguous() for name, t in model.policy.state_dict().items()})
        with filling(self._out) as draft:
            write_checkpoint(draft, state)
            if "scenario" in self._run.settings and COPIES not in self._manifest.training:
                self._manifest.training[COPIES] = keep_scenario(self._run.settings["scenario"], draft)
            write_whole(draft / WEIGHTS, weights)
            with replacing(draft / PROGRESS) as table, table.open("w", newline="") as file:
                csv.writer(file).writerows([["steps", "seconds", "success_rate", "mean_return"], *self.rows])
            record = {**self._run.model_dump(), "steps_done": model.num_timesteps, **self._manifest.training}
            self._manifest.model_copy(update={"training": record}).write(draft)
        self._saved_at = time.monotonic()


def train(run: Run, out: Path, workers: int = 1, report: Callable[[int], None] | None = None) -> None:
    """Train into `out`. The same call resumes a stopped run, and leaves a finished one as it is."""
    contents = input_digests(run)
    with locked(out):
        if saved := read_checkpoint(out, "run"):
            refuse_another_run(saved["run"] | {"contents": saved.get("contents", {})}, run, contents, out)
        elif (out / MANIFEST).is_file():
            record = PolicyManifest.read(out).training
            refuse_another_run(record, run, contents, out)
            if record.get("steps_done", 0) >= run.total_steps:
                return
        if not saved:
            refuse_other_files(out, ours=(TENSORBOARD,))
        _learn(run, out, contents, saved, workers, report)
        (out / CHECKPOINT).unlink()


def _learn(
    run: Run,
    out: Path,
    contents: dict[str, str],
    saved: dict[str, Any] | None,
    workers: int,
    report: Callable[[int], None] | None,
) -> None:
    given = {name: value for name, value in run.settings.items() if name in run.env_settings}
    done = saved["steps"] if saved else 0
    torch.set_num_threads(1)
    # Evaluation uses seeds under 2**32.
    seeds = [((run.seed + 1) << 32) + done % 2**31 + i for i in range(run.n_envs)]
    start = StoredPolicy(run.init_folder) if run.init_folder else None
    settings = run.env_settings | (start.env_settings if start else {}) | given
    env = ShardedVecEnv(run.env, settings, seeds, workers)
    try:
        interface = Interface.of(env.example)
        features = start.manifest.features if start else run.features
        manifest = PolicyManifest(
            algorithm=run.algorithm, interface=interface, features=features, training={"contents": contents}
        )
        on_route = features == "route"
        model = _build(run, WithFeatures(env, RouteFeatures(interface.layout, env.num_envs)) if on_route else env)
        keeper = _Keeper(run, out, manifest, report)
        if saved:
            model.set_parameters(saved["parameters"])
            model.num_timesteps, keeper.rows = done, saved["rows"]
            if isinstance(model, SAC) and model.log_ent_coef is not None:
                model.log_ent_coef.data.copy_(saved["log_ent_coef"])
                model.learning_starts += done  # the replay buffer starts empty
        elif start:
            if start.manifest.algorithm != run.algorithm:
                raise UserError(f"{run.init} was trained with {start.manifest.algorithm}: pass that as --algo")
            start.start(env.example, 0)
            model.policy.load_state_dict(load_file(start.folder / WEIGHTS))
        model.set_logger(Logger(None, [EventLog(out)]))
        model.learn(run.total_steps - done, keeper, reset_num_timesteps=False)
    finally:
        env.close()
