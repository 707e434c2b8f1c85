"""What a training may find in its folder: nothing, or the same run from the same inputs."""

from pathlib import Path
from typing import Any

from cathgym.agents.fingerprint import policy_digest, settings_digests
from cathgym.agents.policies import PolicyManifest, StoredPolicy, seed_folders
from cathgym.agents.training.config import Run
from cathgym.errors import UserError
from cathgym.storage.contents import refuse_changed
from cathgym.storage.folders import refuse_other_files
from cathgym.storage.manifest import MANIFEST


def input_digests(run: Run) -> dict[str, str]:
    digests = settings_digests(run.env_settings, run.on_pixels)
    if run.init_folder:
        digests["starting policy"] = policy_digest(StoredPolicy(run.init_folder))
    return digests


def refuse_another_run(earlier: dict[str, Any], run: Run, contents: dict[str, str], out: Path) -> None:
    """`earlier` holds a run's fields, and the digests of its inputs unless it is from before those were kept."""
    if other := next((name for name, value in run.model_dump().items() if earlier.get(name) != value), None):
        raise UserError(
            f"{out} is not empty: it holds a run with other settings ({other}: {earlier.get(other)!s:.80}). "
            "Repeat them, or choose another --out"
        )
    refuse_changed(earlier.get("contents", {}), contents, out, "run")


def refuse_other_seeds(run: Run, out: Path) -> None:
    """A folder of seeds counts as one policy, so its runs may differ in nothing else."""
    seeds, contents = seed_folders(out), input_digests(run)
    if not seeds:
        refuse_other_files(out)
    for folder in (folder for folder in seeds if (folder / MANIFEST).is_file()):
        refuse_another_run(PolicyManifest.read(folder).training | {"seed": run.seed}, run, contents, folder)
