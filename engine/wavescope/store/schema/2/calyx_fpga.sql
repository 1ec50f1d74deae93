-- Every build that was synthesised. The original is design 0.
CREATE TABLE calyx_designs (
    run_id VARCHAR NOT NULL,
    design INTEGER,
    rules VARCHAR, -- that changed it, separated by spaces
    flags VARCHAR, -- for the compiler
    cycles BIGINT, -- null if it did not finish, or gave wrong results
    luts INTEGER, -- null if it was not synthesised
    flip_flops INTEGER,
    dsps INTEGER,
    block_rams INTEGER,
    mhz DOUBLE, -- the median over seeds; null if it was not placed and routed
    lowest_mhz DOUBLE,
    highest_mhz DOUBLE,
    seeds INTEGER,
    time_us DOUBLE,
    estimated_mhz DOUBLE, -- by which it was chosen for measuring
    estimated_luts INTEGER,
    within_limits BOOLEAN,
    on_front BOOLEAN,
    kept BOOLEAN,
    fault VARCHAR -- why it has no clock rate
);

-- The Calyx cells on each design's slowest path, in the order in which a signal passes them.
CREATE TABLE calyx_critical_path (
    run_id VARCHAR NOT NULL,
    design INTEGER,
    step INTEGER,
    cell VARCHAR,
    type VARCHAR,
    leading_ns DOUBLE, -- wires, guards and multiplexers since the cell before
    own_ns DOUBLE,
    groups VARCHAR, -- that use it on this path, with their lines
    file VARCHAR,
    line INTEGER, -- in that design's own program
    source VARCHAR
);
