"""A few configs side by side: which wins where, and by how much."""

from functools import partial

import streamlit as st

from wavescope.tuning.run.face import HeadToHead
from wavescope_app.common import display
from wavescope_app.common.clicks import follow_clicks
from wavescope_app.common.text import plain
from wavescope_app.landscape import answers
from wavescope_app.landscape import report as captions
from wavescope_app.landscape.controls import Window, choose_window, move_to, sizes_text
from wavescope_app.landscape.data import Fitted
from wavescope_app.landscape.explore import LAUNCH_TERMS, staircase
from wavescope_app.landscape.figures import curves, maps


def configs_view(fit: Fitted) -> None:
    top = st.container()
    window = choose_window(fit, 2, with_configs=True)
    if len(configs := window.configs) < 2:
        with top:
            display.answer("Choose two to four configs to set side by side.")
        return
    race = fit.compute(fit.landscape.head_to_head, window.base, window.axes, configs)
    here = fit.landscape.head_to_head(window.shape, [], configs).verdict_at(0)
    terms = answers.config_terms(fit.landscape.model.configs[configs[0]])
    with top:
        display.answer(race.answer, f"At {sizes_text(fit, window.shape)}, {here}.", terms=[*terms, "noise"])
    left, right = st.columns([3, 2], gap="medium")
    with left:
        _winners(fit, window, race, configs)
    with right:
        _sentences(fit, race)
    _details(fit, window, configs)


def _winners(fit: Fitted, window: Window, race: HeadToHead, configs: list[int]) -> None:
    if len(window.axes) == 1:
        staircase(fit, window, configs)
        return
    figure = maps.head_to_head(race, window.axes, fit.colours, window.point)
    display.chart(figure, captions.HEAD_TO_HEAD, key="head_to_head", sources=["predicted"])
    follow_clicks(["head_to_head"], partial(move_to, fit, window))


def _sentences(fit: Fitted, race: HeadToHead) -> None:
    for place, label in enumerate(race.labels):
        swatch = f':color[■]{{foreground="{fit.colours[label]}"}}'
        st.markdown(f"{swatch} **{plain(label)}** {plain(race.sentence(place))}")


def _details(fit: Fitted, window: Window, configs: list[int]) -> None:
    facts = fit.landscape.config_facts(window.shape, configs, fit.results.resources)
    display.table(facts, "configs", title=f"At {sizes_text(fit, window.shape)}", terms=LAUNCH_TERMS)
    if len(window.axes) == 1:
        return
    left, right = st.columns(2)
    with left:
        drawn = staircase(fit, window, configs)
    with right:
        caption = "How many rounds the device needs to run every tile."
        display.chart(curves.waves(drawn, window.axes[0], fit.colours), caption, key="waves", terms=["wave"])
