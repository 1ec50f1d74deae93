-- A torch.profiler trace, summed. Times are totals over `calls`. NULL is what the trace does not tell.

-- GPU work: one row for each kernel and grid, under each operator, shape and module.
CREATE TABLE tuning_trace_kernels (
    run_id VARCHAR NOT NULL,
    category VARCHAR NOT NULL,         -- compute, communication or copy
    operator VARCHAR NOT NULL,
    inputs VARCHAR NOT NULL,           -- the sizes of the operator's tensors
    dtype VARCHAR NOT NULL,
    module VARCHAR NOT NULL,
    kernel VARCHAR NOT NULL,
    bound_by VARCHAR NOT NULL,         -- arithmetic, few blocks, memory, tiny or not known
    calls BIGINT NOT NULL,
    time_us DOUBLE NOT NULL,
    idle_us DOUBLE,                    -- time, weighted by the share of SMs with no block: an upper bound
    gap_before_us DOUBLE NOT NULL,     -- in which the GPU had no work at all
    blocks DOUBLE,
    threads DOUBLE,                    -- a block
    registers DOUBLE,                  -- a thread
    shared_bytes DOUBLE,               -- a block
    blocks_per_sm DOUBLE,              -- resident at once
    waves DOUBLE,
    last_wave_fill DOUBLE,
    occupancy_percent DOUBLE,          -- from blocks_per_sm
    recorded_occupancy_percent DOUBLE  -- the profiler's own estimate
);

CREATE TABLE tuning_trace_operators (
    run_id VARCHAR NOT NULL,
    operator VARCHAR NOT NULL,
    inputs VARCHAR NOT NULL,
    dtype VARCHAR NOT NULL,
    calls BIGINT NOT NULL,
    cpu_us DOUBLE NOT NULL             -- less that of the operators inside
);

-- Matrix products with recorded sizes: one row for each shape and main kernel.
CREATE TABLE tuning_trace_gemms (
    run_id VARCHAR NOT NULL,
    operator VARCHAR NOT NULL,
    inputs VARCHAR NOT NULL,
    m BIGINT NOT NULL,
    n BIGINT NOT NULL,
    k BIGINT NOT NULL,
    batch BIGINT NOT NULL,
    dtype VARCHAR NOT NULL,
    layout VARCHAR NOT NULL,
    calls BIGINT NOT NULL,
    time_us DOUBLE,                    -- of all that the calls launched; NULL where no kernel ran
    series BIGINT NOT NULL,            -- how many groups of calls close together
    kernel VARCHAR NOT NULL,
    kernel_us DOUBLE NOT NULL,
    bound_by VARCHAR NOT NULL,
    grid_x DOUBLE,
    grid_y DOUBLE,
    grid_z DOUBLE,
    blocks_per_sm DOUBLE
);

CREATE TABLE tuning_trace_advice (
    run_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    operator VARCHAR NOT NULL,
    inputs VARCHAR NOT NULL,
    calls BIGINT NOT NULL,
    time_us DOUBLE NOT NULL,
    stake_us DOUBLE NOT NULL,          -- the most that the change could save
    finding VARCHAR NOT NULL,
    change VARCHAR NOT NULL
);
