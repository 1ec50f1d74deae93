"""Figures that leave out or merge elements, against the ones that draw them all."""

import re

import numpy as np
import pandas as pd
import pytest

from wavescope.cycles.run.timeline import Timeline, Window
from wavescope.tuning.run.face import Axis, Plane
from wavescope_app.cycles.figures.flame import difference_figure, flame_figure
from wavescope_app.cycles.figures.timeline import timeline_figure
from wavescope_app.landscape.figures.maps import heatmap
from wavescope_app.landscape.figures.surface import surface

STACKS = pd.DataFrame(
    [("main;long", 50_000), ("other", 50), *((f"main;short;step {n}", 4) for n in range(150))],
    columns=["stack", "flat"],
)


def frames(figure):
    """Each label's own width, and the zoom that a click on it asks for."""
    [icicle] = figure.data
    return {
        label: (own, zoom)
        for label, own, [zoom] in zip(icicle.labels, icicle.values, icicle.customdata, strict=True)
    }


def test_frames_too_thin_to_see_keep_their_width_and_appear_on_zooming():
    whole = frames(flame_figure(STACKS, "flat", zoom=""))
    assert len(whole) < len(flame_figure(STACKS, "flat").data[0].ids) == 154
    assert sum(own for own, _ in whole.values()) == STACKS["flat"].sum()
    drawn = sum(own for label, (own, _) in whole.items() if label.startswith("step"))
    assert (whole["short"][0], whole["(too thin to draw)"]) == (0, (600 - drawn, whole["short"][1]))
    close = frames(flame_figure(STACKS, "flat", zoom=whole["short"][1]))
    steps = {f"step {n}": 4 for n in range(150)}
    assert {label: own for label, (own, _) in close.items()} == {"main": 0, "short": 0} | steps


def test_a_click_on_the_zoomed_frame_goes_back_out_even_from_one_of_two_roots():
    whole = frames(flame_figure(STACKS, "flat", zoom=""))
    assert frames(flame_figure(STACKS, "flat", zoom=whole["short"][1]))["short"][1] == whole["main"][1]
    assert frames(flame_figure(STACKS, "flat", zoom=whole["other"][1])) == {"other": (50, "")}
    assert frames(flame_figure(STACKS, "flat", zoom="of another design")) == whole


def test_a_difference_keeps_the_change_of_frames_too_thin_to_draw():
    changes = pd.DataFrame({"stack": [f"top;{n}" for n in range(1000)], "baseline": 2, "candidate": 1})
    labels = difference_figure(changes, zoom="").data[0].labels
    assert labels[0] == "top -1,000"
    assert sum(int(label.split()[-1]) for label in labels[1:]) == -1000 < -len(labels)


def test_a_label_is_cut_to_its_frame_and_keeps_its_change():
    changes = pd.DataFrame({"stack": ["a", "b" * 99, "c" * 99], "baseline": [900, 50, 1], "candidate": 1})
    wide, cut, thin = difference_figure(changes, zoom="").data[0].text
    assert (wide, thin) == ("a -899", "")
    assert re.fullmatch("b{3,9}… -49", cut)


def bars_of(figure):
    """Row, start, end, height and colour of each bar, however it is drawn."""
    bars = [
        (row, start, start + length, height, trace.marker.color)
        for trace in figure.select_traces({"type": "bar"})
        for row, start, length, height in zip(trace.y, trace.base, trace.x, trace.width, strict=True)
    ]
    for shape in figure.layout.shapes:
        for outline in re.findall(r"M(.+?),(.+?)H(.+?)V(.+?)H", shape.path):
            start, top, end, bottom = map(float, outline)
            bars.append((round((top + bottom) / 2), start, end, round(bottom - top, 1), shape.fillcolor))
    return sorted(bars)


def timeline_of(spans, cycles):
    shapes = pd.DataFrame(spans, columns=["lane", "start_cycle", "end_cycle", "label"])
    lanes = pd.DataFrame({"lane": range(3), "section": "main", "lane_label": list("abc")})
    return {"": Timeline(Window(0, cycles), lanes, shapes.assign(kind="group", busy=1.0, mix=""), 1)}


@pytest.mark.parametrize("seed", range(3))
def test_merging_thin_bars_changes_no_bar_and_no_hover(seed):
    random = np.random.default_rng(seed)
    spans = [
        (lane, start, end, f"group {random.integers(5)}")
        for lane in range(3)
        for start, end in np.sort(random.choice(800, 60, replace=False)).reshape(-1, 2)
    ]
    merged, apart = (timeline_figure(timeline_of(spans, 800), fixed=fixed) for fixed in (True, False))
    assert (bool(merged.layout.shapes), bool(apart.layout.shapes)) == (True, False)
    assert bars_of(merged) == bars_of(apart)
    assert len({str(sorted(t for trace in f.data for t in trace.hovertext)) for f in (merged, apart)}) == 1


def test_one_cycle_in_a_million_is_still_a_pixel_wide():
    [(_, start, end, _, _)] = bars_of(timeline_figure(timeline_of([(0, 5, 6, "g")], 10**6), fixed=True))
    assert (start, (end - start) / 10**6) == (5, pytest.approx(1 / 850, rel=0.01))


def test_wave_boundaries_lie_between_cells_and_the_surface_holds_the_planes_values():
    sizes, waves = np.array([8.0, 16]), np.array([[1.0, 1], [1, 2]])
    x, y, config = Axis("m", 1, 16), Axis("n", 1, 16), np.zeros((2, 2), dtype=int)
    plane = Plane(x, y, sizes, sizes, {0: "tile"}, "", config, 10 * waves, waves, waves, config > 0)
    [lines] = heatmap(plane).layout.shapes
    assert lines.path == "M8.00,8.00V16.00M8.00,8.00H16.00"
    mesh, _ = surface(plane).data
    assert (mesh.x.tolist(), mesh.y.tolist(), mesh.z.tolist()) == (
        [0, 1, 0, 1],
        [0, 0, 1, 1],
        [10, 10, 10, 20],
    )
    assert [text.split("<")[0] for text in mesh.text] == ["m=8 n=8", "m=16 n=8", "m=8 n=16", "m=16 n=16"]
    assert list(zip(mesh.i, mesh.j, mesh.k, strict=True)) == [(0, 1, 2), (1, 3, 2)]
