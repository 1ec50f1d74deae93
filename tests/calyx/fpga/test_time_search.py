"""The search, with the tools replaced by a table of answers. `run/test_on_fpga.py` uses the real ones."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from support.calyx import compiler, design_of, harness_of
from support.fpga import DOT, DOT_IMAGE
from wavescope.calyx.fpga.devices import DEVICES, Area
from wavescope.calyx.fpga.front import Limits, Point, non_dominated
from wavescope.calyx.fpga.measurement import SEEDS, Measurement, Meter
from wavescope.calyx.fpga.routing import Route
from wavescope.calyx.fpga.time_search import least_time
from wavescope.calyx.profiling.builds import check_build
from wavescope.calyx.search import Trials
from wavescope.calyx.toolchain.passes import Passes
from wavescope.calyx.verification import Stimulus, Verifier


@pytest.fixture(scope="module")
def trials():
    build = check_build(design_of(DOT), Passes(), harness_of(DOT_IMAGE))
    verify = Verifier("icarus", [Stimulus(DOT_IMAGE, build.expected)])
    return Trials(build, lambda batch: list(map(verify, batch)))


def searched(trials, original, rewritten, **limits):
    """`original` and `rewritten` are the MHz and LUTs that the tools find; no MHz means no fit."""

    class Table(Meter):
        def synthesised(self, builds):
            answers = (original if design is trials.build.design else rewritten for design, _ in builds)
            return [
                Measurement(SimpleNamespace(area=Area(luts), mhz=mhz), fault="" if mhz else "No fit.")
                for mhz, luts in answers
            ]

        def routed(self, measurements, seeds=SEEDS):
            return [
                m if m.fault else replace(m, routes=(Route(m.netlist.mhz, ()),) * seeds) for m in measurements
            ]

    return least_time(trials, Table(compiler(), None, DEVICES["ecp5"]), Limits(**limits))


def is_rewritten(found):
    return bool(found.improvement.best.rewritten.changes)


def test_few_candidates_are_measured_and_the_fastest_is_kept(trials):
    found = searched(trials, (100, 100), (100, 200))
    assert len(found.finalists) <= 5 < len(found.improvement.tried)
    assert found.chosen.point.cycles == min(c.verdict.cycles or 1e9 for c in trials.distinct)
    assert [each.point.area.luts for each in found.front] == [200, 100]
    assert all(len(each.measurement.routes) == SEEDS for each in found.front)


def test_fewer_cycles_at_a_much_slower_clock_lose_to_the_original(trials):
    assert not is_rewritten(searched(trials, (100, 100), (10, 100)))


@pytest.mark.parametrize("limits", [{"min_mhz": 95}, {"max_luts": 150}])
def test_a_limit_rules_out_a_faster_design_which_stays_on_the_front(trials, limits):
    found = searched(trials, (100, 100), (90, 200), **limits)
    assert not is_rewritten(found)
    assert found.front[0].point.time_us < found.chosen.point.time_us


def test_if_no_design_keeps_the_limits_the_nearest_is_chosen(trials):
    assert searched(trials, (100, 100), (120, 200), min_mhz=500).chosen.point.mhz == 120


def test_a_rewrite_may_fit_where_the_original_does_not(trials):
    assert searched(trials, (None, 30_000), (100, 200)).chosen.point.mhz == 100


def test_if_nothing_fits_the_fewest_cycles_are_kept(trials):
    found = searched(trials, (None, 30_000), (None, 30_000))
    assert found.front == []
    assert found.improvement.best.verdict.cycles == min(c.verdict.cycles or 1e9 for c in trials.distinct)


def test_a_design_with_fewer_dsps_is_on_the_front_though_it_is_slower_and_has_more_luts():
    fast, thrifty, poor = (
        Point(10, 100, Area(50, 0, 6)),
        Point(20, 100, Area(60, 0, 3)),
        Point(20, 90, Area(60, 0, 3)),
    )
    assert non_dominated([fast, thrifty, poor]) == [fast, thrifty]
