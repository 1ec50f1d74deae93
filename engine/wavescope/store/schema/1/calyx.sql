-- What to change in a profiled Calyx program.
CREATE TABLE calyx_advice (
    run_id VARCHAR NOT NULL,
    kind VARCHAR,
    file VARCHAR,
    line INTEGER, -- 0 for advice on compiler passes
    component VARCHAR,
    cycles BIGINT, -- that the pattern takes up in the profile; for a pass, the saving measured
    message VARCHAR,
    proven BOOLEAN -- holds for every input, not only for the simulated data
);

-- The rewrites that `improve` made, or offers.
CREATE TABLE calyx_changes (
    run_id VARCHAR NOT NULL,
    rule VARCHAR,
    file VARCHAR,
    line INTEGER, -- in the original program
    description VARCHAR,
    proven BOOLEAN -- false for those in the data-only program alone
);

-- Every distinct build that `improve` simulated.
CREATE TABLE calyx_trials (
    run_id VARCHAR NOT NULL,
    trial INTEGER,
    rules VARCHAR, -- separated by spaces
    slack_cycles INTEGER, -- how far the branches of an `if` could differ and still be made static
    flags VARCHAR, -- for the compiler
    proven BOOLEAN,
    cycles BIGINT, -- null if the build was refused
    fault VARCHAR, -- why it was refused
    kept BOOLEAN
);
