-- Shapes, variants and configs are JSON objects with sorted keys: read one with shape->>'m'.

-- One row a run: what was timed, and where.
CREATE TABLE tuning_setups (
    run_id VARCHAR NOT NULL,
    mapping VARCHAR NOT NULL,     -- JSON: the kernel's name, its dims, and the formulas for G and L
    device VARCHAR NOT NULL,
    sm_count INTEGER NOT NULL,    -- SMs, compute units or CPU threads; 0 where unknown
    source VARCHAR NOT NULL,      -- measured, imported, or predicted (tables without their timings)
    versions VARCHAR NOT NULL,    -- JSON: library name to version
    kernel_hash VARCHAR NOT NULL, -- of the kernel's source; empty where unknown
    credit VARCHAR NOT NULL       -- who took the timings, where they are someone else's
);

-- One config on one shape.
CREATE TABLE tuning_trials (
    run_id VARCHAR NOT NULL,
    shape VARCHAR NOT NULL,
    config VARCHAR NOT NULL,
    latency_us DOUBLE,            -- median of the repeats; NULL where the config did not run
    spread DOUBLE,                -- (80th - 20th percentile) / median; NULL where unknown
    repeats INTEGER,
    status VARCHAR NOT NULL,      -- ok, failed (did not run) or wrong (its output was)
    reason VARCHAR
);

-- What a compiled config takes from an SM.
CREATE TABLE tuning_resources (
    run_id VARCHAR NOT NULL,
    variant VARCHAR NOT NULL,
    config VARCHAR NOT NULL,
    shared_bytes INTEGER,
    registers INTEGER,            -- per thread
    spill_bytes INTEGER,          -- per thread
    blocks_per_sm INTEGER,        -- 0 where the config does not fit
    reason VARCHAR                -- why it does not fit or compile
);

-- One row a fitted run: the full model.
CREATE TABLE tuning_models (
    run_id VARCHAR NOT NULL,
    model VARCHAR NOT NULL        -- JSON, with its own format number
);

-- Shapes that a fit on the other shapes had to pick for.
CREATE TABLE tuning_holdout (
    run_id VARCHAR NOT NULL,
    shape VARCHAR NOT NULL,
    candidates INTEGER NOT NULL,  -- configs timed on the shape, among which it picked
    picked VARCHAR NOT NULL,
    best VARCHAR NOT NULL,
    picked_us DOUBLE NOT NULL,    -- timed
    best_us DOUBLE NOT NULL,      -- timed
    predicted_us DOUBLE NOT NULL, -- for the picked config
    single_us DOUBLE              -- timed, of the one config that is best over the other shapes
);

-- Configs in use today, such as a vLLM file's, to score picks against.
CREATE TABLE tuning_baselines (
    run_id VARCHAR NOT NULL,
    name VARCHAR NOT NULL,        -- the file's
    shape VARCHAR NOT NULL,
    config VARCHAR NOT NULL
);
