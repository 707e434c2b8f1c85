"""scenario import, show, devices and export."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cathgym.cli import console as c
from cathgym.errors import UserError

SCENARIO_HELP = "A scenario file, phantom, arch-N, stroke-N or clot-N."
app = c.group("Bring in your own anatomy, and look at scenarios.")


@app.command("import")
def import_(
    source: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="Centrelines (.mrk.json or a folder of them, .vtp, .vtk, .swc), a surface (.stl, .obj, .ply, .vtp, "
            ".vtu), a label volume (.nii, .nii.gz, .nrrd, .mha), or an image of a flat phantom.",
        ),
    ],
    out: Annotated[Path, Option(help="The TOML file to write.")],
    mm_per_px: c.MmPerPx = None,
    scale: Annotated[
        float | None, Option(min=1e-9, max=1e9, help="Millimetres in one unit of the file.", show_default="1")
    ] = None,
    entry: Annotated[
        str | None,
        Option(help="X,Y,Z in mm, in the file's frame (LPS for 3D Slicer and volumes): the vessel end to enter at."),
    ] = None,
    target: Annotated[list[str] | None, Option(help="A branch to put a target in. Repeat it for more.")] = None,
    label: Annotated[
        list[int] | None, Option(help="A label of the volume that is vessel. Repeat it for more.", show_default="all")
    ] = None,
) -> None:
    """Turn your anatomy into a scenario, with a proposed entry, targets, view and devices."""
    import numpy as np

    from cathgym.scenarios.files import scenario_toml
    from cathgym.scenarios.importers.proposal import propose_scenario
    from cathgym.scenarios.importers.sources import read_anatomy
    from cathgym.storage.claims import check_output
    from cathgym.storage.output import write_whole

    check_output(out, inputs=[source])
    try:
        near = None if entry is None else np.asarray_chkfinite([*entry.split(","), 0][:3], float).reshape(3)
    except ValueError:
        raise UserError(f"--entry {entry!r} is not X,Y,Z") from None
    anatomy = read_anatomy(source, scale, mm_per_px, label or (), near)
    scenario, notes = propose_scenario(out.stem, anatomy, near, target or ())
    write_whole(out, scenario_toml(scenario))
    print("\n".join([*notes, f"wrote {out}"]))


@app.command()
def show(
    scenario: Annotated[str, Argument(metavar="FILE", help=SCENARIO_HELP)],
    out: Annotated[Path | None, Option(help="A .png, .pdf or .svg.", show_default="the scenario's name, .png")] = None,
) -> None:
    """Draw a scenario."""
    from cathgym.scenarios import load_scenario
    from cathgym.scenarios.plot import PLOT, draw_scenario
    from cathgym.storage.claims import free_name

    loaded = load_scenario(scenario)
    out = out or free_name(Path(f"{Path(scenario).stem}.png"), "", PLOT)  # the picture that it came from may lie here
    draw_scenario(loaded, _picture(out))
    print(f"wrote {out}: {len(loaded.tree.branches)} branches, {len(loaded.targets)} target stretches")


@app.command()
def devices(
    scenario: Annotated[
        str | None, Argument(metavar="[FILE]", help=SCENARIO_HELP, show_default="the whole library")
    ] = None,
    out: Annotated[Path | None, Option(help="Also draw them, in a .png, .pdf or .svg.")] = None,
) -> None:
    """List the library's devices, or a scenario's own."""
    from cathgym.scenarios import load_scenario
    from cathgym.scenarios.library import LIBRARY

    if scenario is None:
        found = {f"{role}: {name}": device for role, named in LIBRARY.items() for name, device in named.items()}
    else:
        found = dict(zip(LIBRARY, load_scenario(scenario).devices, strict=True))
    for name, device in found.items():
        bends = ", ".join(f"{s.bend_deg:.0f}° in {s.length_mm:.1f} mm" for s in device.sections if s.bend_deg)
        stiffness = f"EI {device.sections[0].stiffness_n_mm2:.3g} to {device.stiffness_n_mm2:.4g} N mm²"
        print(f"{name:<24} {device.diameter_mm:.2f} mm; {stiffness}; {bends or 'straight'}")
    if out:
        from cathgym.scenarios.plot import draw_devices

        draw_devices(found, _picture(out))
        print(f"wrote {out}")


def _picture(path: Path) -> Path:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError(f"{path} must end in .png, .pdf or .svg")
    return path


@app.command()
def export(
    scenario: Annotated[str, Argument(metavar="FILE", help=SCENARIO_HELP)],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    policy: Annotated[
        str | None, Option(help="Also play one episode of this policy on true state, and export its trajectory.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Of that episode.")] = 0,
) -> None:
    """Write a scenario as 3D Slicer markups, in the frame of the file that it was imported from."""
    from cathgym.scenarios import load_scenario
    from cathgym.scenarios.slicer import scenario_markups, trajectory_markups
    from cathgym.storage.folders import filling, new_folder
    from cathgym.storage.output import write_whole

    loaded = load_scenario(scenario)
    with new_folder(out):
        files = scenario_markups(loaded)
        if policy is not None:
            from cathgym.agents.evaluation.trajectory import play_trajectory

            episode, tips_mm, device_mm = play_trajectory(policy, loaded, seed)
            files |= trajectory_markups(loaded, tips_mm, device_mm)
            print(f"{policy} {'reached' if episode.success else 'missed'} a target in {episode.branch!r}")
        with filling(out) as draft:
            for name, text in files.items():
                write_whole(draft / name, text)
    print(f"wrote {len(files)} markups files in {out}: drag the folder onto 3D Slicer")
