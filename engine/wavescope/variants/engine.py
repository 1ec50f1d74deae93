"""The variants engine, as the store and the commands know it."""

from wavescope.engines import Engine

ENGINE = Engine(
    tasks={"search": "wavescope.variants.run.tasks:search"},
    compare="wavescope.variants.run.compare:compare",
    subject="wavescope.variants.run.compare:subject",
    exporters={"plan": "wavescope.variants.run.exporters:export_plan"},
    rerun="wavescope.variants.run.requests:again",
)
