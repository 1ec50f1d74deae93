"""The variants engine, as the store and the commands know it."""

from wavescope.engines import Engine

ENGINE = Engine(
    tasks={"search": "wavescope.variants.tasks:search"},
    compare="wavescope.variants.compare:compare",
    exporters={"plan": "wavescope.variants.exporters:export_plan"},
    again="wavescope.variants.requests:again",
)
