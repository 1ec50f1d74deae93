from wavescope.engines import Engine

ENGINE = Engine(
    tasks={
        "import": "wavescope.tuning.run.import_task:import_timings",
        "trace": "wavescope.tuning.run.trace_runs:import_trace",
        "tune": "wavescope.tuning.run.live_tasks:tune",
        "tune-moe": "wavescope.tuning.run.moe_tasks:tune_moe",
        "occupancy": "wavescope.tuning.run.live_tasks:occupancy",
    },
    checks={
        "import": "wavescope.tuning.run.import_task:check",
        "trace": "wavescope.tuning.run.trace_runs:check",
    },
    compare="wavescope.tuning.run.compare:compare",
    subject="wavescope.tuning.run.compare:subject",
    exporters={
        "python": "wavescope.tuning.run.exports:python",
        "triton": "wavescope.tuning.run.exports:python",
        "vllm": "wavescope.tuning.run.moe_exports:vllm",
        "sglang": "wavescope.tuning.run.moe_exports:sglang",
        "precompile": "wavescope.tuning.run.exports:precompile",
        "timings": "wavescope.tuning.run.exports:timings",
        "tables": "wavescope.tuning.run.exports:tables",
    },
    rerun="wavescope.tuning.run.requests:again",
)
