import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.common import Db, Detach, Json, Name, Ray, Seed, open_store, run_job
from wavescope.cli.output import print_table, say

if TYPE_CHECKING:
    from wavescope.store.runs import Run

_QUANTIZATION = (
    "In place of config.json's: none, fp8, fp8_per_channel, fp8_per_block, "
    "int8_w8a8, int8_w8a16 or int4_w4a16."
)
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", file_okay=False, help="The folder to write in. Default: this one."),
]


def command(
    config: Annotated[Path, typer.Argument(help="A model's config.json, or its folder.")],
    tp: Annotated[
        int, typer.Option("--tp", "--tensor-parallel-size", min=1, help="GPUs that share each layer.")
    ] = 1,
    expert_parallel: Annotated[
        bool, typer.Option("--expert-parallel", "--enable-expert-parallel", help="Each holds whole experts.")
    ] = False,
    dtype: Annotated[str | None, typer.Option(help="bfloat16 or float16. Default: config.json's.")] = None,
    quantization: Annotated[str | None, typer.Option(help=_QUANTIZATION)] = None,
    group_size: Annotated[
        int | None, typer.Option(min=16, help="With int4_w4a16 or int8_w8a16: 128.")
    ] = None,
    tokens: Annotated[
        str | None, typer.Option(help="Batch sizes to tune, as 1,8,64 or 1:512. Default: 1:8192.")
    ] = None,
    output: Output = None,
    device: Annotated[str, typer.Option(help="cuda, or interpreter (Triton's, on the CPU).")] = "cuda",
    effort: Annotated[str, typer.Option(help="quick or full.")] = "quick",
    timeout: Annotated[float, typer.Option(help="Seconds after which a config counts as hung.")] = 120,
    ray: Ray = None,
    seed: Seed = 0,
    name: Name = None,
    detach: Detach = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Tune vLLM's own fused-MoE kernel for a model, and write the config file that vLLM loads."""
    from wavescope.exporting import export_run
    from wavescope.tuning.moe.layer import Serving
    from wavescope.tuning.run.moe_requests import moe_request

    if detach and output:
        raise typer.BadParameter(
            "--detach writes no file. Afterwards: wavescope export RUN -f vllm -o FOLDER."
        )
    serving = Serving(tp, expert_parallel, dtype, quantization, group_size)
    request = moe_request(
        config,
        serving,
        tokens=tokens,
        device=device,
        effort=effort,
        timeout_s=timeout,
        ray=ray,
        seed=seed,
        name=name,
    )
    folder, store = output or Path(), open_store(db)
    folder.mkdir(parents=True, exist_ok=True)  # fail now, and not after the timings
    run = run_job(store, request, as_json=as_json, detach=detach)
    if not detach:
        export_run(store, run, "vllm", folder, {})
        _report(run, folder, as_json)


def _report(run: "Run", folder: Path, as_json: bool) -> None:
    from wavescope.tuning.moe.report import OTHER_BACKENDS
    from wavescope.tuning.shapes.labels import config_label

    found, interpreted = run.summary, run.environment.get("backend") == "interpreter"
    if not as_json:
        say(f"On each GPU: {found['layer']}.")
        columns = {"Tokens": "tokens", "Config": "label", "From": "origin"}
        if not interpreted:
            columns |= {"Measured µs": "latency_us", "vLLM now, µs": "current_us", "Speed-up": "speed_up"}
        rows = [row | {"label": config_label(row["config"])} for row in found["tokens"]]
        print_table(list(columns), ([row[name] for name in columns.values()] for row in rows))
    lines = [*found["notes"], f"Wrote {folder / found['file_name']}"]
    if interpreted:
        lines.append(
            "The interpreter checks outputs, and says nothing of a GPU's speed. No server loads this file."
        )
    else:
        options = shlex.join(found["serve_options"])
        lines.append(
            f"Next: VLLM_TUNED_CONFIG_FOLDER={shlex.quote(str(folder.resolve()))} vllm serve MODEL {options}"
        )
    say("\n".join([*lines, OTHER_BACKENDS]), err=as_json)
