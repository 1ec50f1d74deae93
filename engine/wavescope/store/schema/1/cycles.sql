-- Cycle profiles. Cycles count from 0, and intervals are half-open.

-- The nodes of the call tree, and the other marks on the timeline. Stored last: a run with frames is whole.
CREATE TABLE cycle_frames (
    run_id VARCHAR NOT NULL,
    frame INTEGER NOT NULL,        -- parents come before their children
    parent INTEGER,
    view VARCHAR NOT NULL,         -- calls, dahlia, classes, registers, states or handshakes
    kind VARCHAR NOT NULL,         -- in calls: instance, control, group, primitive, module or signal
    label VARCHAR NOT NULL,        -- as in folded stacks
    name VARCHAR NOT NULL,         -- as in the trace
    instance VARCHAR NOT NULL,     -- the instance or module that it is, or is in
    line INTEGER,
    lane INTEGER,                  -- frames of one lane never overlap
    track INTEGER NOT NULL,        -- its rows in cycle_spans; frames with the same cycles can share a track
    total_cycles BIGINT NOT NULL,
    flat BIGINT NOT NULL,          -- cycles in which it is a leaf
    scaled DOUBLE NOT NULL         -- the same, with each cycle shared equally among its leaves
);

CREATE TABLE cycle_spans (
    run_id VARCHAR NOT NULL,
    track INTEGER NOT NULL,
    start_cycle INTEGER NOT NULL,
    end_cycle INTEGER NOT NULL
);

CREATE TABLE cycle_lanes (
    run_id VARCHAR NOT NULL,
    lane INTEGER NOT NULL,         -- from the top
    section VARCHAR NOT NULL,      -- usually an instance or module
    label VARCHAR NOT NULL,
    detail BOOLEAN NOT NULL        -- shown on request: primitives, register writes and single signals
);

CREATE TABLE cycle_stacks (
    run_id VARCHAR NOT NULL,
    view VARCHAR NOT NULL,         -- calls, dahlia, py or mixed
    stack VARCHAR NOT NULL,        -- labels from the root to a leaf, joined by semicolons
    flat BIGINT NOT NULL,
    scaled DOUBLE NOT NULL
);

-- From start_cycle to the next row, cycles last `period` each. Times are in the trace's own unit.
CREATE TABLE cycle_timing (
    run_id VARCHAR NOT NULL,
    start_cycle INTEGER NOT NULL,
    start_time BIGINT NOT NULL,
    period BIGINT NOT NULL
);

-- Each run of the entry component from go to done.
CREATE TABLE cycle_executions (
    run_id VARCHAR NOT NULL,
    start_cycle INTEGER NOT NULL,
    end_cycle INTEGER NOT NULL,
    finished BOOLEAN NOT NULL
);

CREATE TABLE cycle_groups (
    run_id VARCHAR NOT NULL,
    instance VARCHAR NOT NULL,
    component VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    total_cycles BIGINT NOT NULL,
    activations BIGINT NOT NULL,   -- unbroken runs of cycles, counted for each place that enables the group
    min_cycles INTEGER,
    max_cycles INTEGER,
    mean_cycles DOUBLE,
    constant BOOLEAN               -- every activation took as long, on this input
);

-- The classes are those of the whole design, over the cycles in which the instance runs.
CREATE TABLE cycle_instances (
    run_id VARCHAR NOT NULL,
    instance VARCHAR NOT NULL,
    component VARCHAR NOT NULL,
    total_cycles BIGINT NOT NULL,
    activations BIGINT NOT NULL,
    mean_cycles DOUBLE,
    state_machines INTEGER NOT NULL,
    work_cycles BIGINT NOT NULL,
    fsm_cycles BIGINT NOT NULL,
    par_cycles BIGINT NOT NULL,
    fsm_par_cycles BIGINT NOT NULL,
    padding_cycles BIGINT NOT NULL
);

CREATE TABLE cycle_controls (
    run_id VARCHAR NOT NULL,
    instance VARCHAR NOT NULL,
    statement VARCHAR NOT NULL,
    line INTEGER,
    control_group VARCHAR NOT NULL, -- empty where the statement has no signal of its own
    total_cycles BIGINT NOT NULL,
    activations BIGINT NOT NULL,
    own_cycles BIGINT NOT NULL,    -- active, with no enable below it active
    work_cycles BIGINT NOT NULL
);

CREATE TABLE cycle_arms (
    run_id VARCHAR NOT NULL,
    instance VARCHAR NOT NULL,
    component VARCHAR NOT NULL,
    par VARCHAR NOT NULL,          -- its place in the control tree, or else its generated group
    line INTEGER,
    arm VARCHAR NOT NULL,
    label VARCHAR NOT NULL,
    activations BIGINT NOT NULL,
    busy_cycles BIGINT NOT NULL,
    critical BIGINT NOT NULL,      -- activations in which no arm finished later
    wait_cycles BIGINT NOT NULL,   -- spent finished, waiting for the last arm
    min_wait INTEGER NOT NULL,
    max_wait INTEGER NOT NULL
);

-- Primitives after sharing. With a utilisation report, also control registers, active with their groups.
CREATE TABLE cycle_cells (
    run_id VARCHAR NOT NULL,
    cell VARCHAR NOT NULL,
    type VARCHAR,
    total_cycles BIGINT NOT NULL,
    activations BIGINT NOT NULL,
    track INTEGER NOT NULL
);

-- The user's utilisation report.
CREATE TABLE cycle_area (
    run_id VARCHAR NOT NULL,
    cell VARCHAR NOT NULL,
    resource VARCHAR NOT NULL,
    amount DOUBLE NOT NULL
);

CREATE TABLE cycle_lines (
    run_id VARCHAR NOT NULL,
    file VARCHAR NOT NULL,
    line INTEGER NOT NULL,
    text VARCHAR NOT NULL,
    cycles BIGINT,                 -- in which the line is active in any instance
    control_cycles BIGINT          -- for a control statement: active with no enable below it active
);

-- The tables below are for traces that are not Calyx's.
CREATE TABLE cycle_modules (
    run_id VARCHAR NOT NULL,
    module VARCHAR NOT NULL,
    active_cycles BIGINT NOT NULL, -- in which a signal in or below it changes
    signals INTEGER NOT NULL,      -- its own, as are the changes
    changes BIGINT NOT NULL
);

CREATE TABLE cycle_signals (
    run_id VARCHAR NOT NULL,
    signal VARCHAR NOT NULL,
    module VARCHAR NOT NULL,
    width_bits INTEGER NOT NULL,
    changes BIGINT NOT NULL,       -- cycles in which it differs from the cycle before
    high_cycles BIGINT,            -- for one-bit signals
    unknown_cycles BIGINT NOT NULL
);

CREATE TABLE cycle_states (
    run_id VARCHAR NOT NULL,
    register VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    total_cycles BIGINT NOT NULL,
    visits BIGINT NOT NULL,
    longest_cycles INTEGER NOT NULL
);

CREATE TABLE cycle_handshakes (
    run_id VARCHAR NOT NULL,
    channel VARCHAR NOT NULL,
    protocol VARCHAR NOT NULL,
    transfers BIGINT NOT NULL,
    stall_cycles BIGINT NOT NULL,  -- offered and not taken; for go and done, started and not done
    starved_cycles BIGINT,         -- ready with nothing offered
    longest_stall INTEGER NOT NULL
);
