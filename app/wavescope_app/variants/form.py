"""The form that starts a search."""

import streamlit as st

from wavescope.variants.run.face import BUILT_INS, MAX_BUDGET_S, NAMED_PINS, Settings, search_request
from wavescope_app.common import forms, jobs
from wavescope_app.common.data import trusted
from wavescope_app.common.glossary import explain

_HUB = "Hugging Face"
_PINS = dict(zip(NAMED_PINS, ("one for all shapes", "the least memory", "the original"), strict=True))


def search_form() -> None:
    model, generate = _model()
    shapes, max_error, budget_s = _main_settings()
    with st.expander("More settings"):
        cap_mb, pin, device, seed = _rare_settings()
        inductor = st.checkbox(
            "Also time Inductor", help=explain("Inductor"), disabled=generate, **forms.kept("search_inductor")
        )
        texts = forms.uploads("Your own text", "search_text", many=False, help=explain("held-out call"))
    settings = Settings(budget_s, seed, cap_mb, (pin,) if pin else (), max_error)
    with jobs.saved_uploads(texts) as paths:
        request = search_request(
            model,
            [shapes],
            settings,
            device=device,
            inductor=inductor and not generate,
            generate=generate,
            text=next(iter(paths), None),
        )
        jobs.show_command(request)
        st.caption("A model of your own is named on the command line: `wavescope search file.py:function`.")
        if st.button("Search", type="primary"):
            jobs.start(request)


def _model() -> tuple[str, bool]:
    # A Hugging Face name can also be a folder of this machine, which visitors must not explore.
    sources = [*BUILT_INS, *[_HUB] * trusted()]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        model = st.selectbox(
            "Model",
            sources,
            format_func=lambda key: f"{key}: {BUILT_INS[key]}" if key in BUILT_INS else key,
            **forms.kept("search_model"),
        )
        name = "sentence-transformers/all-MiniLM-L6-v2"
        if model == _HUB:
            model = "hf:" + st.text_input("Name", name, **forms.kept("search_name")).strip().removeprefix(
                "hf:"
            )
        generate = st.checkbox(
            "Generate text",
            help="For a Hugging Face model that writes text, such as distilbert/distilgpt2: speed up "
            "`generate`, and time its first token and the next ones.",
            **forms.kept("search_generate"),
        )
    return model, generate


def _main_settings() -> tuple[str, float | None, int | None]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        shapes = st.text_input(
            "Sample shapes",
            placeholder="the model's defaults; or such as 1x8, 1x64, 4x128",
            help=explain("input shape"),
            **forms.kept("search_shapes"),
        )
        max_error = st.number_input(
            "Error bound",
            value=None,
            step=0.01,
            format="%g",
            placeholder="exact; or such as 0.02",
            help=explain("error", "precision"),
            **forms.kept("search_error"),
        )
        budget_s = st.number_input(
            "Time budget (s)",
            1,
            MAX_BUDGET_S,
            None,
            placeholder="sized to the model",
            **forms.kept("search_s"),
        )
    return shapes, max_error, budget_s


def _rare_settings() -> tuple[int | None, str | None, str, int]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        return (
            st.number_input(
                "Cap on weights (MB)",
                1,
                None,
                None,
                placeholder="2.35× the model's",
                **forms.kept("search_cap"),
            ),
            st.selectbox(
                "Force a variant",
                NAMED_PINS,
                None,
                _PINS.__getitem__,
                placeholder="no: switch by shape",
                **forms.kept("search_pin"),
            ),
            st.selectbox("Device", ["cpu", "cuda"], **forms.kept("search_device")),
            st.number_input("Seed", 0, 2**31, 0, **forms.kept("search_seed")),
        )
