"""The cycle profiler with what Calyx source adds to it. Both store runs of the kind `cycles`."""

from dataclasses import replace

from wavescope.cycles.engine import ENGINE as _TRACES

_TASKS = {
    "source": "wavescope.calyx.run.tasks:profile_source",
    "improve": "wavescope.calyx.run.tasks:improve",
}
_EXPORTERS = {"petal": "wavescope.calyx.run.traces:export_petal"}
ENGINE = replace(
    _TRACES,
    compare="wavescope.calyx.run.memories:compare",
    subject="wavescope.calyx.run.memories:subject",
    tasks={**_TRACES.tasks, **_TASKS},
    checks={**_TRACES.checks, **dict.fromkeys(_TASKS, "wavescope.calyx.run.reading:read_program")},
    exporters={**_TRACES.exporters, **_EXPORTERS},
)
