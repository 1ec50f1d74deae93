"""Forms that start a tuning run."""

import shlex
from dataclasses import replace
from pathlib import Path

import streamlit as st

from wavescope.errors import WavescopeError
from wavescope.store.bundles import is_bundle
from wavescope.tuning.run import face
from wavescope_app.common import forms, jobs, url
from wavescope_app.common.forms import kept
from wavescope_app.common.glossary import explain

_GPUS = [gpu.name for gpu in face.known_gpus()]
_FORMATS = (
    "A table with shape, config and latency_us columns; AutoHeuristic, CUTLASS, aiter, Kernel Tuner, T4, "
    "Triton cache, Helion or vLLM files; zipped or not."
)
_EFFORT = "full times more configs on more shapes, and takes several times as long."
_IMPORT_FIELDS = {
    "Kernel": ("", "Which one to read, where the files hold several."),
    "Your kernel's sizes": ("rows,cols", "The columns that make its shape, if it is no GEMM or attention."),
    "Number of tiles": ("cdiv(rows, block_m)", "A formula for the grid: how many blocks a launch has."),
    "Steps of a tile": ("cdiv(cols, block_n)", "A formula for the trip count of a block's inner loop."),
    "Rename columns": ("duration=latency_us", "OLD=NEW pairs, set apart by spaces."),
    "Add to every shape": ("dtype=float16", "NAME=VALUE pairs for what the files leave out."),
}


def new_run() -> None:
    kinds = {
        "Import timings": _import_form,
        "Import a profiler trace": _trace_form,
        "Tune a kernel here": _tune_form,
        "Compile for a GPU": _occupancy_form,
    }
    kinds[url.choice("Kind of run", list(kinds), "form", style="buttons", hide_label=True)]()


def decimal_mark(key: str = "decimal") -> str | None:
    hint = "Needed only where a table's 4.233 could also be 4233."
    marks, usual = ("point", "comma"), "As the table shows"
    return st.selectbox("Decimal mark", marks, None, help=hint, placeholder=usual, width=220, **kept(key))


def _gpu(key: str, usual: str) -> str | None:
    return st.selectbox(
        "GPU", _GPUS, None, placeholder=usual, accept_new_options=True, width=220, **kept(key)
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
    uploads = forms.uploads("Timing files", "timing_files", help=_FORMATS)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        gpu = _gpu("timed_gpu", "As the files say")
        sms = st.number_input(
            "SM count",
            1,
            100_000,
            None,
            placeholder="The GPU's",
            help=explain("SM"),
            width=140,
            **kept("sms"),
        )
        with st.popover("More"):
            kernel, keys, grid, loops, column, shape = (
                st.text_input(label, placeholder=example, help=hint, **kept(f"import_{label}"))
                for label, (example, hint) in _IMPORT_FIELDS.items()
            )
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
            _start_if_trace(paths, options)
            command = ["import", *(path.name for path in paths), *options.arguments()]
            jobs.start(replace(face.import_request(paths, options), command=command))


def _trace_form() -> None:
    hint = "What torch.profiler's export_chrome_trace wrote, packed or not. Record with record_shapes=True."
    uploads = forms.uploads("A trace, or one for each rank", "traces", help=hint)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        rank, device, gpu = trace_choices("import")
        pressed = st.button("Read the trace", type="primary", disabled=not uploads)
    if pressed:
        with jobs.saved_uploads(uploads) as paths:
            _start_if_trace(paths, face.ImportOptions(gpu), rank, device)
        raise WavescopeError(f"{uploads[0].name} is not a torch.profiler trace: it has no traceEvents.")


def trace_choices(key: str) -> tuple[int | None, str | None, str | None]:
    only = "The only one"
    hint = "In a job on several GPUs, the number of the process whose trace to read."
    rank = st.number_input(
        "Rank", 0, value=None, placeholder=only, help=hint, width=150, **kept(f"{key}_rank")
    )
    hint = "Where one trace holds several GPUs, the number of the one to read."
    device = st.text_input("Device", placeholder=only, help=hint, width=150, **kept(f"{key}_device"))
    return rank, device.strip() or None, _gpu(f"{key}_gpu", "As the trace says")


def _start_if_trace(
    paths: list[Path], options: face.ImportOptions, rank: int | None = None, device: str | None = None
) -> None:
    if request := face.trace_request(paths, options, rank, device):
        verb, _, *flags = request.command
        jobs.start(replace(request, command=[verb, *request.inputs, *flags]))


def _tune_form() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kernel = st.selectbox(
            "Kernel", face.KERNELS, help=explain(*face.KERNELS), width=170, **kept("tune_kernel")
        )
        device = st.selectbox("Device", ("auto", "cpu", "cuda"), width=110, **kept("tune_device"))
        effort = st.selectbox("Effort", list(face.EFFORTS), help=_EFFORT, width=110, **kept("tune_effort"))
        example = "The kernel's usual range. Or: m=1:4096 n=4096 k=1024,4096"
        hint = "For each size: one value, a range LOW:HIGH, or a list."
        settings = st.text_input("Shapes", placeholder=example, help=hint, **kept("tune_shapes"))
        pressed = st.button("Tune", type="primary")
    request = face.tune_request(kernel, device, effort, _pairs(settings))
    jobs.show_command(request)
    st.caption("Your own Triton kernel is named on the command line: `wavescope tune my_file.py:spec`.")
    if pressed:
        jobs.start(request)


def _occupancy_form() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kernel = st.selectbox("Triton kernel", face.KERNELS, width=170, **kept("compile_kernel"))
        gpu = st.selectbox("GPU", _GPUS, _GPUS.index("H100"), width=170, **kept("compile_gpu"))
        settings = st.text_input(
            "Shape", placeholder="A usual one. Or: m=512 n=4096 k=4096", **kept("compile_shape")
        )
        pressed = st.button("Compile", type="primary")
    request = face.occupancy_request(kernel, gpu, settings=_pairs(settings))
    jobs.show_command(request)
    st.caption("Needs no GPU. It lists which configs fit, with their registers, spills and waves.")
    if pressed:
        jobs.start(request)
