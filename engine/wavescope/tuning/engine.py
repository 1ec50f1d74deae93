from wavescope.engines import Engine

ENGINE = Engine(
    tasks={
        "import": "wavescope.tuning.importing:import_timings",
        "tune": "wavescope.tuning.live.tasks:tune",
        "occupancy": "wavescope.tuning.live.tasks:occupancy",
    },
    compare="wavescope.tuning.comparing:compare",
    exporters={
        "python": "wavescope.tuning.exporters.formats:python",
        "triton": "wavescope.tuning.exporters.formats:python",
        "vllm": "wavescope.tuning.exporters.formats:vllm",
        "sglang": "wavescope.tuning.exporters.formats:sglang",
        "precompile": "wavescope.tuning.exporters.formats:precompile",
        "timings": "wavescope.tuning.exporters.formats:timings",
        "tables": "wavescope.tuning.exporters.formats:tables",
    },
    again="wavescope.tuning.requests:again",
)
