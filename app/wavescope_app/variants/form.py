"""The form that starts a search."""

import streamlit as st

from wavescope.variants.run.face import BUILT_INS, MAX_BUDGET_S, NAMED_PINS, Settings, search_request
from wavescope_app.common import jobs
from wavescope_app.common.data import trusted

_HUB = "Hugging Face"


def search_form() -> None:
    # A Hugging Face name can also be a folder of this machine, which visitors must not explore.
    sources = [*BUILT_INS, *[_HUB] * trusted()]
    left, right = st.columns(2)
    model = left.selectbox(
        "Model", sources, format_func=lambda key: f"{key}: {BUILT_INS[key]}" if key in BUILT_INS else key
    )
    if model == _HUB:
        model = "hf:" + left.text_input(
            "Name", "sentence-transformers/all-MiniLM-L6-v2"
        ).strip().removeprefix("hf:")
    shapes = right.text_input(
        "Sample shapes", placeholder="the model's defaults; or such as 1x8, 1x64, 4x128"
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        budget_s = st.number_input("Budget (s)", 1, MAX_BUDGET_S, None, placeholder="sized to the model")
        cap_mb = st.number_input("Cap on weights (MB)", 1, None, None, placeholder="2.35× the model's")
        pin = st.selectbox("Pin", NAMED_PINS, None, placeholder="switch by shape")
        device = st.selectbox("Device", ["cpu", "cuda"])
        seed = st.number_input("Seed", 0, 2**31, 0)
    inductor = st.checkbox("Also time Inductor (compiling takes minutes)")
    settings = Settings(budget_s, seed, cap_mb, (pin,) if pin else ())
    request = search_request(model, [shapes], settings, device=device, inductor=inductor)
    jobs.show_command(request)
    st.caption("A model of your own is named on the command line: `wavescope search file.py:function`.")
    if st.button("Search", type="primary"):
        jobs.start(request)
