"""Forms that start a tuning run."""

import shlex
from dataclasses import replace
from pathlib import Path

import streamlit as st

from wavescope.errors import WavescopeError
from wavescope.store.bundles import is_bundle
from wavescope.tuning.run import face
from wavescope_app.common import jobs

_GPUS = [gpu.name for gpu in face.known_gpus()]
_FORMATS = (
    "A table with shape, config and latency_us columns; AutoHeuristic, CUTLASS, aiter, Kernel Tuner, T4, "
    "Triton cache, Helion or vLLM files; zipped or not."
)


def new_run() -> None:
    forms = {
        "Import timings": _import_form,
        "Import a profiler trace": _trace_form,
        "Tune a kernel here": _tune_form,
        "Compile for a GPU": _occupancy_form,
    }
    for tab, form in zip(st.tabs(list(forms)), forms.values(), strict=True):
        with tab:
            form()


def decimal_mark(key: str = "decimal") -> str | None:
    hint = "Needed only where a table's 4.233 could also be 4233."
    return st.selectbox(
        "Decimal mark (--decimal)",
        ("point", "comma"),
        None,
        key=key,
        help=hint,
        placeholder="As the table shows",
        width=220,
    )


def _pairs(text: str) -> dict[str, str]:
    try:
        words = [word.partition("=") for word in shlex.split(text)]
    except ValueError as error:
        raise WavescopeError(f"{text!r} has a quote that is not closed.") from error
    if bad := [name + equals for name, equals, _ in words if not (name and equals)]:
        raise WavescopeError(f"Write settings as NAME=VALUE, set apart by spaces; not {bad[0]!r}.")
    return {name: value for name, _, value in words}


def _import_form() -> None:
    uploads = st.file_uploader("Timing files", accept_multiple_files=True, help=_FORMATS, key="timing_files")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        gpu = st.selectbox(
            "GPU", _GPUS, None, placeholder="As the files say", accept_new_options=True, width=220
        )
        sms = st.number_input("SM count", 1, 100_000, None, placeholder="The GPU's", width=140)
        with st.popover("More"):
            kernel = st.text_input("Kernel, where the files hold several")
            keys = st.text_input("Your kernel's sizes", placeholder="rows,cols")
            grid = st.text_input("G", placeholder="cdiv(rows, block_m)")
            loops = st.text_input("L", placeholder="cdiv(cols, block_n)")
            column = st.text_input("Rename columns", placeholder="duration=latency_us")
            shape = st.text_input("Add to every shape", placeholder="dtype=float16")
            decimal = decimal_mark()
        pressed = st.button("Import", type="primary", disabled=not uploads)
    if pressed:
        formulas = grid or None, loops or None
        options = face.ImportOptions(
            gpu, sms, kernel or None, keys or None, *formulas, _pairs(column), _pairs(shape), decimal
        )
        with jobs.saved_uploads(uploads) as paths:
            if len(paths) == 1 and is_bundle(paths[0]):
                jobs.open_bundles(paths)
                return
            _start_if_trace(paths, options)
            command = ["import", *(path.name for path in paths), *options.arguments()]
            jobs.start(replace(face.import_request(paths, options), command=command))


def _trace_form() -> None:
    hint = "What torch.profiler's export_chrome_trace wrote, packed or not. Record with record_shapes=True."
    uploads = st.file_uploader(
        "A trace, or one for each rank", accept_multiple_files=True, help=hint, key="traces"
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        rank, device, gpu = trace_choices("import")
        pressed = st.button("Read the trace", type="primary", disabled=not uploads)
    if pressed:
        with jobs.saved_uploads(uploads) as paths:
            _start_if_trace(paths, face.ImportOptions(gpu), rank, device)
        raise WavescopeError(f"{uploads[0].name} is not a torch.profiler trace: it has no traceEvents.")


def trace_choices(key: str) -> tuple[int | None, str | None, str | None]:
    only = "The only one"
    rank = st.number_input("Rank (--rank)", 0, value=None, placeholder=only, width=150, key=f"{key}_rank")
    device = st.text_input("Device (--device)", placeholder=only, width=150, key=f"{key}_device")
    gpu = st.selectbox(
        "Its GPU (--gpu)",
        _GPUS,
        None,
        placeholder="As the trace says",
        accept_new_options=True,
        width=220,
        key=f"{key}_gpu",
    )
    return rank, device.strip() or None, gpu


def _start_if_trace(
    paths: list[Path], options: face.ImportOptions, rank: int | None = None, device: str | None = None
) -> None:
    if request := face.trace_request(paths, options, rank, device):
        verb, _, *flags = request.command
        jobs.start(replace(request, command=[verb, *request.inputs, *flags]))


def _tune_form() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kernel = st.selectbox("Kernel", face.KERNELS, width=170)
        device = st.selectbox("Device", ("auto", "cpu", "cuda"), width=110)
        effort = st.selectbox("Effort", list(face.EFFORTS), width=110)
        settings = st.text_input(
            "Shapes", placeholder="The kernel's usual range. Or: m=1:4096 n=4096 k=1024,4096"
        )
        pressed = st.button("Tune", type="primary")
    request = face.tune_request(kernel, device, effort, _pairs(settings))
    jobs.show_command(request)
    st.caption("Your own Triton kernel is named on the command line: `wavescope tune my_file.py:spec`.")
    if pressed:
        jobs.start(request)


def _occupancy_form() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kernel = st.selectbox("Triton kernel", face.KERNELS, width=170)
        gpu = st.selectbox("For GPU", _GPUS, _GPUS.index("H100"), width=170)
        settings = st.text_input("Shape", placeholder="A usual one. Or: m=512 n=4096 k=4096")
        pressed = st.button("Compile", type="primary")
    request = face.occupancy_request(kernel, gpu, settings=_pairs(settings))
    jobs.show_command(request)
    st.caption("Needs no GPU. It lists which configs fit, with their registers, spills and waves.")
    if pressed:
        jobs.start(request)
