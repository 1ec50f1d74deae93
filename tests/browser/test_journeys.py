"""What people come to do, by real clicks, against the installed wheel."""

import json
import re
import runpy
import subprocess
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from support.dashboard import (
    CHART,
    click_on,
    download,
    drawn,
    finished,
    metric,
    new_run,
    press,
    query,
    start,
    tick,
    type_into,
    upload,
    view,
    visit,
)
from support.jobs import until
from support.runs import HOSTILE, ended_run


def hover_on_surface(page, column, row):
    """The label that Plotly shows near this corner of the mesh, projected through its camera."""
    project = """([selector, column, row]) => {
      const chart = document.querySelector(selector), {x, y, z} = chart._fullData[0];
      const {glplot: {cameraParams: camera, canvas}, dataScale} = chart._fullLayout.scene._scene;
      const corner = x.findIndex((_, i) => x[i] === column && y[i] === row);
      const inside = values => 0.9 * values[corner] + 0.1 * values.reduce((a, b) => a + b) / values.length;
      const times = (point, m) => point.map((_, r) => point.reduce((sum, v, c) => sum + m[4 * c + r] * v, 0));
      const point = [...[x, y, z].map((values, axis) => inside(values) * dataScale[axis]), 1];
      const [u, v, , w] = [camera.model, camera.view, camera.projection].reduce(times, point);
      const box = canvas.getBoundingClientRect();
      return [box.x + (1 + u / w) / 2 * box.width, box.y + (1 - v / w) / 2 * box.height];
    }"""
    x, y = page.evaluate(project, [CHART, column, row])

    def label():
        page.mouse.move(x, y - 1)
        page.mouse.move(x, y)
        page.wait_for_timeout(500)
        return "".join(page.locator(".hovertext").all_text_contents())

    return until(label)


def test_a_newcomer_sees_each_chart_uploads_a_trace_and_reruns_it(served, page, shared, tmp_path):
    _, store, _ = served
    visit(page, "/")
    for name, trace in (("Landscape", "heatmap"), ("Variants", "scatter"), ("Cycles", "bar")):
        press(page, name, "link")
        assert trace in drawn(page)
    new_run(page)
    with (huge := tmp_path / "huge.vcd").open("wb") as file:
        file.truncate(2049 << 20)
    page.locator("input[type=file]").first.set_input_files(huge)
    expect(page.get_by_test_id("stFileChip")).to_have_attribute("aria-invalid", "true")
    press(page, "Profile")
    expect(page.get_by_text("Upload a trace first.")).to_be_visible()
    upload(page, shared / "petal-runs" / "collatz" / "instrumented.vcd")
    first = start(page, store, "Profile")
    expect(metric(page, "Cycles")).to_have_text("106")
    view(page, "Flame graph")
    assert "icicle" in drawn(page)
    frames = page.locator(f"{CHART} .slice")
    whole = frames.count()
    click_on(page, frames.last)
    assert frames.count() < whole
    assert "zoom" in query(page)
    click_on(page, frames.first)
    expect(frames).to_have_count(whole)
    second = start(page, store, "Rerun")
    assert (second.parent_id, second.summary["cycles"]) == (first.id, 106)
    press(page, "Compare with the original", "link")
    assert query(page) == {"a": first.id, "b": second.id}
    expect(page.get_by_text("Differential flame graph")).to_be_visible()


def test_a_kernel_engineer_imports_timings_and_takes_a_picker_away(served, page, shared, tmp_path):
    _, store, _ = served
    visit(page, "/landscape")
    new_run(page)
    upload(page, shared / "gpu-timings" / "autoheuristic" / "h100_mm.zip")
    start(page, store, "Import")
    expect(answer(page)).to_contain_text("the best config on H100 is")
    view(page, "Workload")
    expect(answer(page)).to_contain_text("× as fast as the best single config")
    press(page, "Export")
    picker = runpy.run_path(download(page, "Python picker and Triton hook", tmp_path))
    assert picker["pick"](m=4096, n=4096, k=4096)["block_m"] >= 64


def answer(page):
    return page.locator(".st-key-answer_view")


def on_first_screen(*elements):
    return all(box["y"] + box["height"] <= 800 for box in (each.bounding_box() for each in elements))


def test_one_shape_is_typed_or_clicked_and_every_view_answers_for_it(served, page):
    x_range = f"document.querySelector('{CHART}')._fullLayout.xaxis.range"
    page.set_viewport_size({"width": 1280, "height": 800})
    visit(page, f"/landscape?run={served[1].run('h100-gemm').id}&vendor=False")
    type_into(page, "Your shape", "512x9000x4096")
    expect(answer(page)).to_contain_text("At m=512 n=9000 k=4096, the best config on H100 is ")
    assert drawn(page) >= {"heatmap"}
    assert on_first_screen(answer(page), page.locator(CHART).first)
    page.locator(CHART).first.hover()
    whole = page.evaluate(x_range)
    page.locator("[data-title='Zoom in']").first.click()
    zoomed = until(lambda: (now := page.evaluate(x_range)) != whole and now)
    click_on(page, page.locator(".nsewdrag").first, 0.3, 0.9)
    expect(answer(page)).not_to_contain_text("m=512 n=9000")
    sizes = query(page)["sizes"]
    expect(answer(page)).to_contain_text(f"At {sizes},")
    until(lambda: page.evaluate(x_range) == zoomed)
    view(page, "Slice")
    expect(page.get_by_label("Your shape", exact=True)).to_have_value(sizes)
    view(page, "Configs side by side")
    page.get_by_label("Configs, up to four", exact=True).press_sequentially("64x64x128 w4 s5")
    page.get_by_role("option", name="64x64x128 w4 s5", exact=True).click()
    page.keyboard.press("Escape")
    sentence = page.get_by_text(re.compile("64×64×128 w4 s5 wins (?!with)"))
    expect(sentence).to_be_visible()
    expect(page.get_by_text(f"At {sizes}, ")).to_be_visible()
    assert on_first_screen(page.locator(CHART).first, sentence)
    page.locator(".nsewdrag").first.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("64×64×128 w4 s5: ")


def test_compare_opens_on_a_pair_of_one_design_and_withholds_a_verdict_on_any_other(served, page):
    store, verdict = served[1], page.locator(".st-key-answer_page")
    visit(page, f"/compare?b={store.run('packet-queue improved').id}")
    expect(verdict).to_contain_text("The candidate is better")
    press(page, "Swap")
    expect(verdict).to_contain_text("The candidate is worse")
    visit(page, f"/compare?a={store.run('stencil').id}&b={store.run('pipeline').id}")
    expect(verdict).to_contain_text("No verdict. The runs are of different designs")


def test_the_surface_hovers_truly_keeps_its_camera_and_rests_while_it_is_off_the_page(served, page):
    camera = f"document.querySelector('{CHART}').layout.scene.camera.eye"
    frames_asked_for = """async () => {
      let count = 0;
      const request = window.requestAnimationFrame;
      window.requestAnimationFrame = callback => (count++, request(callback));
      await new Promise(resume => setTimeout(resume, 500));
      window.requestAnimationFrame = request;
      return count;
    }"""
    visit(page, f"/landscape?view=Surface&run={served[1].run('h100-gemm').id}&to_m=3&to_n=3")
    assert "mesh3d" in drawn(page)
    for m, n in ((1, 1), (3, 1), (2, 2), (3, 3)):
        assert hover_on_surface(page, m - 1, n - 1).startswith(f"m={m} n={n}")
    first = page.evaluate(camera)
    page.locator(CHART).drag_to(page.locator(CHART), target_position={"x": 600, "y": 250}, steps=3)
    turned = until(lambda: (now := page.evaluate(camera)) != first and now)
    view(page, "Slice")
    until(lambda: page.evaluate(frames_asked_for) == 0)
    view(page, "Surface")
    press(page, "Options")
    page.get_by_text("All timed sizes").click()
    page.wait_for_function(f"document.querySelector('{CHART}').layout.scene.zaxis.type == 'log'")
    assert page.evaluate(camera) == pytest.approx(turned)
    assert page.evaluate(frames_asked_for) > 0
    press(page, "Cycles", "link")
    page.go_back()
    assert (query(page)["view"], query(page)["run"]) == ("Surface", served[1].run("h100-gemm").id)


def test_someone_serving_a_model_searches_and_compares_fronts(served, page, tmp_path):
    _, store, _ = served
    visit(page, "/variants")
    sample = query(page)["run"]
    chosen = metric(page, "Error").inner_text()
    click_on(page, page.locator(f"{CHART} .scatterlayer .point").nth(1))  # the first is eager PyTorch
    expect(metric(page, "Error")).not_to_have_text(chosen)
    plan = download(page, "Download this plan", tmp_path)
    assert plan.name.endswith(f"-plan-{query(page)['point']}.json")
    assert json.loads(plan.read_text())["calls"][0]["family"] == "generation"
    new_run(page)
    type_into(page, "Sample shapes", "1x8, 2x32")
    type_into(page, "Time budget (s)", "2")
    run = start(page, store, "Search")
    view(page, "Subgraphs")
    chosen = page.get_by_label("Variant", exact=True).input_value()
    for point in page.locator(f"{CHART} .scatterlayer .point").all()[:6]:
        click_on(page, point)
        if query(page).get("variant", chosen) != chosen:
            break
    expect(page.get_by_label("Variant", exact=True)).not_to_have_value(chosen)
    view(page, "Speed-up")
    assert drawn(page)
    visit(page, f"/compare?a={sample}&b={run.id}")
    expect(page.get_by_text("Settings that differ")).to_be_visible()
    assert drawn(page)


def test_a_calyx_designer_applies_advice_and_shares_a_report(served, page, tmp_path):
    _, store, _ = served
    visit(page, f"/cycles?run={store.run('matmul').id}")
    new_run(page)
    view(page, "A Calyx program")
    slow = start(page, store, "Profile")
    view(page, "Advice")
    fast = start(page, store, "Apply")
    assert fast.summary["cycles_after"] < slow.summary["cycles"]
    expect(
        page.get_by_text(f"The improved program takes {fast.summary['cycles_after']:,} cycles")
    ).to_be_visible()
    press(page, "Compare with the original", "link")
    assert drawn(page) == {"icicle"}
    view(page, "Timelines")
    page.wait_for_selector(f"{CHART} .barlayer .point")
    press(page, "More")
    report = download(page, "HTML report", tmp_path)
    page.context.set_offline(True)
    page.goto(report.as_uri())
    assert {"icicle", "bar"} <= drawn(page)


def test_a_click_on_the_front_of_designs_shows_that_program_and_downloads_it(served, page, tmp_path):
    _, store, _ = served
    run = store.run("stencil on an FPGA")
    visit(page, f"/cycles?run={run.id}")
    click_on(page, page.locator(".st-key-front .scatterlayer .point").nth(1))
    design = sorted(run.summary["front"], key=lambda each: each["luts"])[1]
    expect(page.get_by_text(f"+++ design-{design['design']}.futil")).to_be_attached()
    expect(metric(page, "LUTs")).to_have_text(f"{design['luts']:,}")
    kept = store.file(run.id, f"design-{design['design']}.futil")
    assert download(page, "This program", tmp_path).read_text() == kept.read_text()


def test_runs_are_ticked_renamed_exported_deleted_and_imported(served, page, tmp_path):
    _, store, _ = served
    old, new = (ended_run(store, "cycles", name=f"chore {number}") for number in (1, 2))
    visit(page, "/overview")
    type_into(page, "Filter", "chore")
    tick(page, 0)
    tick(page, 1)
    press(page, "Compare")
    assert query(page) == {"a": old.id, "b": new.id}
    visit(page, f"/overview?search={new.id}&ticked={new.id}")
    press(page, "Name and notes")
    page.get_by_label("Notes", exact=True).fill(HOSTILE)
    type_into(page, "Name", HOSTILE)
    press(page, "Save")
    press(page, "Export")
    bundle = download(page, "Run file (.wavescope)", tmp_path)
    press(page, "Delete")
    assert store.run(HOSTILE).id == new.id
    press(page, "Delete 1 run")
    assert new.id not in [run.id for run in store.runs()]
    view(page, "Import")
    upload(page, bundle)
    page.get_by_test_id("stBaseButton-primary").click()
    caption = page.get_by_test_id("stCaptionContainer").filter(has_text="From a run file")
    assert caption.inner_text().replace("\N{WORD JOINER}", "").endswith(HOSTILE)
    for run in (old, new):
        store.delete(run.id)


def test_four_jobs_and_two_browser_sessions_at_once(served, new_page):
    _, store, program = served
    original, pages = store.run("matmul"), [new_page(), new_page()]
    for page in pages:
        visit(page, f"/cycles?run={original.id}")
    known = {run.id for run in store.runs()}
    commands = [subprocess.Popen([program, "rerun", original.id, "--db", store.path]) for _ in range(2)]
    for page in pages:
        page.get_by_role("button", name="Rerun").click()
    for page in pages:
        finished(page, store, original.id)
        expect(metric(page, "Cycles")).to_have_text("644")
    assert [command.wait() for command in commands] == [0, 0]
    runs = sorted((run for run in store.runs() if run.id not in known), key=lambda run: run.started_at)
    assert [run.summary["cycles"] for run in runs] == [644] * 4
    assert all(a.finished_at <= b.started_at for a, b in pairwise(runs))
