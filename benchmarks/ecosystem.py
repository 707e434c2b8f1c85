"""Runs the environments under rl_zoo3 and Minari, which are not dependencies: install them first.

python benchmarks/ecosystem.py
"""

import os
import subprocess
import sys
from importlib.resources import files
from tempfile import TemporaryDirectory

import gymnasium as gym
import minari

ENV = "CathTrack-Phantom-v0"

with TemporaryDirectory() as folder:
    config = str(files("cathgym.agents") / "rl_zoo3.yml")
    zoo = ["--algo", "ppo", "--env", ENV, "--gym-packages", "cathgym", "--conf-file", config, "--eval-freq", "-1"]
    subprocess.run([sys.executable, "-m", "rl_zoo3.train", *zoo, "-n", "8192", "-f", folder], check=True)

    os.environ["MINARI_DATASETS_PATH"] = folder
    collector = minari.DataCollector(gym.make(f"cathgym:{ENV}"), record_infos=True)
    collector.reset(seed=0)
    while not any(collector.step(collector.action_space.sample())[2:4]):
        pass
    dataset = collector.create_dataset("cathtrack/random-v0")
    print("Minari stored", dataset.total_steps, "steps, and recovered", dataset.recover_environment())
