"""The cycle profiler, as the store, the jobs and the commands see it."""

from wavescope.engines import Engine

ENGINE = Engine(
    tasks={
        "trace": "wavescope.cycles.tasks:profile",
        "source": "wavescope.cycles.calyx.tasks:profile_source",
        "improve": "wavescope.cycles.calyx.tasks:improve",
    },
    compare="wavescope.cycles.compare:compare",
    exporters={
        "folded": "wavescope.cycles.exporters.text:export_folded",
        "folded-scaled": "wavescope.cycles.exporters.text:export_folded_scaled",
        "csv": "wavescope.cycles.exporters.text:export_csv",
        "perfetto": "wavescope.cycles.exporters.perfetto:export_perfetto",
        "petal": "wavescope.cycles.calyx.traces:export_petal",
        "vcd": "wavescope.cycles.exporters.waveform:export_vcd",
    },
)
