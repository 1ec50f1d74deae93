"""The cycle profiler, as the store, the jobs and the commands see it."""

from wavescope.engines import Engine

ENGINE = Engine(
    tasks={
        "trace": "wavescope.cycles.run.tasks:profile",
        "source": "wavescope.calyx.run.tasks:profile_source",
        "improve": "wavescope.calyx.run.tasks:improve",
    },
    compare="wavescope.cycles.run.compare:compare",
    exporters={
        "folded": "wavescope.cycles.run.exports:export_folded",
        "folded-scaled": "wavescope.cycles.run.exports:export_folded_scaled",
        "csv": "wavescope.cycles.run.exports:export_csv",
        "perfetto": "wavescope.cycles.exporters.perfetto:export_perfetto",
        "petal": "wavescope.calyx.run.traces:export_petal",
        "vcd": "wavescope.cycles.exporters.vcd:export_vcd",
    },
)
