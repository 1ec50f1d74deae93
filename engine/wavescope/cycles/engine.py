"""The cycle profiler, as the store, the jobs and the commands see it."""

from wavescope.engines import Engine

ENGINE = Engine(
    tasks={"trace": "wavescope.cycles.run.tasks:profile"},
    checks={"trace": "wavescope.cycles.run.tasks:check"},
    compare="wavescope.cycles.run.compare:compare",
    subject="wavescope.cycles.run.compare:subject",
    exporters={
        "folded": "wavescope.cycles.run.exports:export_folded",
        "folded-scaled": "wavescope.cycles.run.exports:export_folded_scaled",
        "csv": "wavescope.cycles.run.exports:export_csv",
        "perfetto": "wavescope.cycles.run.exports:export_perfetto",
        "vcd": "wavescope.cycles.run.exports:export_vcd",
    },
)
