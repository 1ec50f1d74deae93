from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.calyx.limits import DEFAULT_MAX_CYCLES, FPGA_CHOICES, SIMULATOR_CHOICES
from wavescope.cli.common import Db, Json, Name, Ray, Seed, open_store, run_job
from wavescope.cli.output import say

if TYPE_CHECKING:
    from wavescope.store.runs import Run
    from wavescope.store.store import Store

Data = Annotated[
    Path | None,
    typer.Option("--data", help="The program's memories, as JSON. Default: the .data file beside it."),
]
Simulator = Annotated[str, typer.Option("--simulator", help=f"One of {', '.join(SIMULATOR_CHOICES)}.")]
MaxCycles = Annotated[int, typer.Option("--max-cycles", help="Stop a design that runs this long.")]
Disable = Annotated[
    list[str] | None, typer.Option("--disable-pass", "-d", metavar="PASS", help="Switch a compiler pass off.")
]
Enable = Annotated[
    list[str] | None,
    typer.Option("--enable-pass", "-p", metavar="PASS", help="Switch on a pass that is off by default."),
]
PassOption = Annotated[
    list[str] | None, typer.Option("--pass-option", "-x", metavar="PASS:OPTION", help="As for `calyx -x`.")
]
Fpga = Annotated[
    str | None,
    typer.Option(
        "--fpga", metavar="DEVICE", help=f"Measure area and clock rate too, on {', '.join(FPGA_CHOICES)}."
    ),
]
MinMhz = Annotated[float | None, typer.Option("--min-mhz", help="With --fpga: the slowest clock to accept.")]
MaxLuts = Annotated[int | None, typer.Option("--max-luts", help="With --fpga: the most LUTs to accept.")]
Without = Annotated[
    list[str] | None, typer.Option("--without", metavar="RULE", help="Leave a rewrite out. Repeatable.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", dir_okay=False, help="Where to write it. Default: NAME-improved.futil."),
]


def command(
    program: Annotated[Path, typer.Argument(help="A .futil file, or sample:NAME.")],
    data: Data = None,
    output: Output = None,
    simulator: Simulator = "auto",
    max_cycles: MaxCycles = DEFAULT_MAX_CYCLES,
    disable: Disable = None,
    enable: Enable = None,
    option: PassOption = None,
    fpga: Fpga = None,
    min_mhz: MinMhz = None,
    max_luts: MaxLuts = None,
    without: Without = None,
    seed: Seed = 0,
    ray: Ray = None,
    name: Name = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Rewrite a Calyx program to take fewer cycles, or with --fpga less time; verify it and write it out."""
    from dataclasses import replace

    from wavescope.calyx.errors import FpgaError
    from wavescope.calyx.run.fpga_report import limits_missed
    from wavescope.calyx.run.report import describe
    from wavescope.calyx.run.requests import improve_request, profile_request, resolve_program

    profile = profile_request(
        program,
        data,
        simulator=simulator,
        max_cycles=max_cycles,
        disable=disable or (),
        enable=enable or (),
        options=option or (),
        fpga=fpga,
    )
    output = output or Path(f"{profile.name}-improved.futil")
    request = improve_request(
        profile, output=output, seed=seed, ray=ray, min_mhz=min_mhz, max_luts=max_luts, without=without or ()
    )
    store = open_store(db)
    run = run_job(store, replace(request, name=name or request.name), as_json=as_json)
    written = _write(store, run, resolve_program(program).parent, output)
    if not as_json:
        say("\n".join([*describe(run.summary), f"Wrote {', '.join(written)}."]))
    if missed := limits_missed(run.summary):
        raise FpgaError(missed)


def _write(store: "Store", run: "Run", home: Path, output: Path) -> list[str]:
    from wavescope.calyx.file_names import DATA_ONLY, DIFF, IMPROVED, design_files, with_imports_from
    from wavescope.files.paths import replacing

    targets = {IMPROVED: output, DIFF: output.with_name(f"{output.name.removesuffix('.futil')}.diff")}
    if run.summary["data_only"]:
        targets[DATA_ONLY] = output.with_name(f"{output.stem}.data-only.futil")
    for other in (each for each in run.summary.get("front", ()) if not each["kept"]):
        name = design_files(other["design"])[0]
        targets[name] = output.with_name(f"{output.stem}.{name}")
    for name, path in targets.items():
        text = store.file(run.id, name).read_text(encoding="utf-8")
        with replacing(path) as temporary:
            temporary.write_text(
                text if name == DIFF else with_imports_from(text, home, path.parent), encoding="utf-8"
            )
    return [str(path) for path in targets.values()]
