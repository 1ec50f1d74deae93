import pytest

import wavescope as api
from support.calyx import TRIPLE, design_of, harness_of, program
from support.cli import wavescope, wavescope_json
from support.fpga import saved
from support.pages import open_page, texts
from support.runs import run_here
from wavescope.calyx.run import face, report
from wavescope.calyx.run.requests import edited_request, improve_request, on_fpga, profile_request
from wavescope.calyx.toolchain.passes import Passes
from wavescope.comparison import compare_results
from wavescope.cycles.run import face as profiles
from wavescope.errors import WavescopeError

FIGURES = {"luts", "flip_flops", "dsps", "block_rams", "mhz", "time_us"}


def test_a_program_is_profiled_and_improved_for_time_with_the_real_tools(store, tmp_path):
    source = saved(tmp_path, TRIPLE, m=[5, 0])
    measured = api.profile_calyx(source, fpga=" ECP5", db=store.path)
    fpga, profiled = measured.summary["fpga"], store.run("latest")
    assert sorted(fpga["mhz_seeds"])[1] == fpga["mhz"]
    assert fpga["time_us"] == measured.summary["cycles"] / fpga["mhz"]
    path_ns = sum(step["leading_ns"] + step["own_ns"] for step in fpga["critical_path"])
    assert path_ns == pytest.approx(1000 / fpga["mhz"], abs=0.05)
    assert "one FPGA's figures" in "\n".join(measured.explain())
    assert (
        profiles.table(store, profiled.id, "area").query("resource == 'LUTs'")["amount"].sum() == fpga["luts"]
    )
    assert "main.b" in set(profiles.cell_area(store, profiled.id, "flip-flops")["cell"])

    assert "The design takes" in texts(open_page("cycles", run=profiled.id))

    summary = wavescope_json("improve", source, "--fpga", "ecp5", "-o", tmp_path / "out.futil")
    before, after = summary["before"], summary["after"]
    assert {key: before[key] for key in FIGURES} == {key: fpga[key] for key in FIGURES}
    assert {"checks", "classes"} <= before.keys()
    assert after["time_us"] == min(each["time_us"] for each in summary["front"]) < before["time_us"]
    for each in summary["front"]:
        text = (
            tmp_path / ("out.futil" if each["kept"] else f"out.design-{each['design']}.futil")
        ).read_text()
        result = harness_of({"m": (5, 0)}).run(design_of(text), Passes.from_directive(text))
        assert (result.cycles, result.words["m"]) == (each["cycles"], (5, 15))
        assert each.keys() >= FIGURES
    assert "the time on the FPGA falls" in compare_results(store, profiled, store.run(summary["run"])).answer


def test_a_design_that_does_not_fit_keeps_its_cycle_results(store, tmp_path):
    text = program("@external big = seq_mem_d1(8, 262144, 18);", "", "")
    source = saved(tmp_path, text, m=[5, 0], big=[0] * 262144)
    run = run_here(store, profile_request(source, None, fpga="ecp5"))
    assert (run.status, run.summary["fpga"]["mhz"], run.summary["fpga"]["time_us"]) == ("done", None, None)
    assert run.summary["cycles"] == profiles.total_cycles(store, run.id) > 0
    assert face.fpga(run).answer.startswith("The design does not fit the Lattice ECP5")
    assert face.fpga(run).answer in report.describe(run.summary)
    assert "does not fit" in texts(open_page("cycles", run=run.id))

    done = wavescope(
        "improve", source, "--fpga", "ecp5", "--min-mhz", 50, "-o", tmp_path / "o.futil", status=1
    )
    assert "none is known to have at least 50 MHz" in done.stderr
    assert "the one with the fewest cycles" in texts(open_page("cycles", run=store.run("latest").id))
    assert (tmp_path / "o.futil").exists()


def test_without_leaves_a_rewrite_out_and_with_no_fpga_nothing_is_added(tmp_path):
    result = api.improve_calyx(saved(tmp_path, TRIPLE, m=[5, 0]), without=["Trips, conditions"])
    assert result.summary["rules"]
    assert not {"trips", "conditions"} & {change["rule"] for change in result.summary["changes"]}
    assert "with test" in result.files["improved.futil"]
    assert not {"fpga", "after", "front"} & result.summary.keys()


@pytest.mark.parametrize(
    ("fpga", "options", "message"),
    [
        ("ice40", {}, "There is no FPGA 'ice40'. Choose from ecp5"),
        (None, {"min_mhz": 80}, "--min-mhz needs --fpga"),
        ("ecp5", {"min_mhz": float("nan")}, "--min-mhz must be a number above 0"),
        ("ecp5", {"max_luts": 0}, "--max-luts must be a number above 0"),
        (None, {"without": ["unroll"]}, "There is no rewrite 'unroll'. --without takes exclusive"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(fpga, options, message):
    with pytest.raises(WavescopeError, match=message):
        api.improve_calyx("sample:stencil", fpga=fpga, **options)


def test_a_trace_cannot_be_put_on_an_fpga(tmp_path):
    assert ".futil" in wavescope("profile", tmp_path / "a.vcd", "--fpga", "ecp5", status=2).stderr


def test_the_command_of_a_request_follows_its_fpga(tmp_path):
    request = profile_request(saved(tmp_path, TRIPLE, m=[5, 0]), None, fpga="ecp5")
    assert edited_request(request, tmp_path / "p.futil", None, Passes(), 9).command[-2:] == ["--fpga", "ecp5"]
    assert on_fpga(request, None) == profile_request(tmp_path / "p.futil", None)
    improving = improve_request(on_fpga(request, "ecp5-85k"), min_mhz=80.5, without=["sink"])
    assert (
        " ".join(improving.command[2:]) == "--fpga ecp5-85k -o p-improved.futil --min-mhz 80.5 --without sink"
    )
