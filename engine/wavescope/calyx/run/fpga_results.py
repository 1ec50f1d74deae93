"""What measuring on an FPGA adds to a run: its summary's keys, its tables and its files."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import pyarrow as pa

from wavescope.calyx.file_names import IMPROVED, design_files
from wavescope.calyx.fpga.critical_path import Step, locate
from wavescope.calyx.fpga.devices import RESOURCE_LABELS, Area, device_named
from wavescope.calyx.fpga.front import Limits
from wavescope.calyx.fpga.measurement import Measurement, Meter
from wavescope.calyx.fpga.time_search import Finalist, TimeSearch
from wavescope.calyx.fpga.tools import find_flow
from wavescope.calyx.profiling.builds import ProfiledBuild, Report
from wavescope.calyx.rewrites.driver import RULES
from wavescope.calyx.run.outputs import attach, written
from wavescope.calyx.toolchain.install import find_compiler
from wavescope.jobs.job import Job


def meter_for(job: Job, report: Report) -> Meter | None:
    """None without --fpga. Call it first, so that a missing tool stops the run before it costs anything."""
    if not job.params.get("fpga"):
        return None
    meter = Meter(find_compiler(), find_flow(), device_named(job.params["fpga"]), job.seed, report)
    job.describe(yosys=meter.flow.yosys.version, nextpnr=meter.flow.nextpnr.version)
    return meter


def limits_of(job: Job) -> Limits:
    return Limits(job.params.get("min_mhz"), job.params.get("max_luts"))


def _add_area(profiled: ProfiledBuild, measurement: Measurement) -> None:
    """Give the profile each cell's area, as a utilisation report would."""
    entry = profiled.build.design.entry.name
    used = [name for name, amount in asdict(measurement.area or Area()).items() if amount]
    profiled.profile.sidecars.area = {
        f"{entry}.{cell}": {RESOURCE_LABELS[name]: float(getattr(area, name)) for name in used}
        for cell, area in measurement.area_by_cell.items()
    }


def measure(job: Job, meter: Meter, profiled: ProfiledBuild) -> dict[str, Any]:
    """Call it before the profile is stored, which it gives each cell's area."""
    build = profiled.build
    found = meter.measure(build.design, build.passes)
    _add_area(profiled, found)
    path = locate(build.design, found.critical_path, profiled.profile.sidecars.shared)
    entry = _entry(found, build.plain.cycles if build.plain.finished else None, path)
    row = entry | {"design": 0, "rules": [], "flags": str(build.passes), "kept": True}
    _store(job, [row])
    return {"fpga": _device(meter) | entry}


def store_front(
    job: Job, meter: Meter, search: TimeSearch, before: ProfiledBuild, after: ProfiledBuild
) -> dict[str, Any]:
    """Call it before `after` is stored, which it gives each cell's area."""
    _add_area(after, search.chosen.measurement)
    limits = limits_of(job)
    rows = {}
    for number, finalist in enumerate(search.finalists):
        profiled = after if finalist is search.chosen else None if number else before
        point, estimate = finalist.point, finalist.estimate
        rows[id(finalist)] = _finalist(job, number, finalist, before, profiled) | {
            "within_limits": point and not limits.miss(point),
            "on_front": any(finalist is each for each in search.front),
            "kept": finalist is search.chosen,
            "estimated_mhz": estimate.mhz,
            "estimated_luts": estimate.area.luts,
        }
    _store(job, list(rows.values()))
    original, chosen = (_figures_of(rows[id(each)]) for each in (search.finalists[0], search.chosen))
    # A miscompiled original is no candidate, but the user still has it and it still takes its time.
    original |= _entry(search.finalists[0].measurement, before.build.plain.cycles, None)
    goal = asdict(limits) | {
        "within_limits": bool(rows[id(search.chosen)]["within_limits"]) or not str(limits)
    }
    return {
        "fpga": _device(meter) | chosen | goal,
        "before": original,
        "after": chosen,
        "front": [_without(rows[id(each)], "critical_path", "on_front", "fault") for each in search.front],
    }


def _finalist(
    job: Job, number: int, finalist: Finalist, before: ProfiledBuild, profiled: ProfiledBuild | None
) -> dict[str, Any]:
    candidate = finalist.candidate
    file, diff = design_files(number)
    output = written(before.build, candidate, file)
    attach(job, file, output.text)
    attach(job, diff, output.diff)
    main = before.build.design.sources.main
    design = output.design if number else before.build.design
    steps = locate(
        design, finalist.measurement.critical_path, profiled.profile.sidecars.shared if profiled else {}
    )
    shown = IMPROVED if profiled else file
    steps = [replace(step, file=shown) if number and step.file == main else step for step in steps]
    used = {change.rule for change in candidate.rewritten.changes}
    made = {
        "design": number,
        "rules": [rule for rule in RULES if rule in used],
        "flags": str(candidate.passes),
    }
    return made | _entry(finalist.measurement, candidate.verdict.cycles, steps)


def _device(meter: Meter) -> dict[str, Any]:
    device, flow = meter.device, meter.flow
    tools = {"yosys": flow.yosys.version, "nextpnr": flow.nextpnr.version}
    return {"device": device.name, "part": device.part, "capacity": asdict(device.capacity), **tools}


def _entry(found: Measurement, cycles: int | None, path: Sequence[Step] | None) -> dict[str, Any]:
    area = asdict(found.area) if found.area else dict.fromkeys(field.name for field in fields(Area))
    return {
        "cycles": cycles,
        **area,
        "mhz": found.mhz,
        "mhz_seeds": [route.mhz for route in found.routes],
        "time_us": cycles / found.mhz if found.mhz and cycles is not None else None,
        "fault": found.fault or None,
        **({} if path is None else {"critical_path": [*map(asdict, path)]}),
    }


def _figures_of(row: dict[str, Any]) -> dict[str, Any]:
    return _without(
        row, "rules", "flags", "within_limits", "on_front", "kept", "estimated_mhz", "estimated_luts"
    )


def _without(row: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in keys}


def _store(job: Job, rows: Sequence[dict[str, Any]]) -> None:
    designs = [
        _without(row, "critical_path", "mhz_seeds")
        | {"rules": " ".join(row["rules"]), "seeds": len(row["mhz_seeds"])}
        | {
            "lowest_mhz": min(row["mhz_seeds"], default=None),
            "highest_mhz": max(row["mhz_seeds"], default=None),
        }
        for row in rows
    ]
    steps = [
        {"design": row["design"], "step": number, **step}
        for row in rows
        for number, step in enumerate(row["critical_path"], 1)
    ]
    job.replace(calyx_designs=pa.Table.from_pylist(designs), calyx_critical_path=pa.Table.from_pylist(steps))
