-- Buses and the bottleneck, for traces that are not Calyx's. A count is in cycles of the clock that the bus or
-- register runs on. `cycle`, `start_cycle` and `end_cycle` are places on the timeline.

-- A handshake is one channel of a bus.
ALTER TABLE cycle_handshakes ADD COLUMN idle_cycles BIGINT;
ALTER TABLE cycle_handshakes ADD COLUMN bus VARCHAR;

CREATE TABLE cycle_buses (
    run_id VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    protocol VARCHAR NOT NULL,
    clock VARCHAR,
    reset VARCHAR,
    source VARCHAR,                -- the instance that sends, or asks; null if the trace does not show it
    sink VARCHAR,
    cycles BIGINT NOT NULL,        -- outside reset
    transfers BIGINT NOT NULL,     -- beats of data; for go and done, completions
    transfer_cycles BIGINT NOT NULL,
    stall_cycles BIGINT NOT NULL,  -- in which any channel is stalled, even while another transfers
    starved_cycles BIGINT NOT NULL,
    idle_cycles BIGINT NOT NULL,
    bytes BIGINT,                  -- at the data's full width
    violations BIGINT NOT NULL
);

-- From the accepted address to the accepted last beat or response.
CREATE TABLE cycle_latencies (
    run_id VARCHAR NOT NULL,
    bus VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,         -- read, write or call
    count BIGINT NOT NULL,
    min INTEGER,
    median DOUBLE,
    max INTEGER,
    mean DOUBLE,
    most_outstanding INTEGER NOT NULL,
    unanswered BIGINT NOT NULL     -- still open where the trace ends
);

-- The slowest of each kind on each bus.
CREATE TABLE cycle_transactions (
    run_id VARCHAR NOT NULL,
    bus VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    id BIGINT,
    address VARCHAR,
    latency INTEGER NOT NULL,
    start_cycle INTEGER NOT NULL,
    end_cycle INTEGER NOT NULL
);

-- The first of each rule and signal.
CREATE TABLE cycle_violations (
    run_id VARCHAR NOT NULL,
    bus VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    signal VARCHAR NOT NULL,
    cycle INTEGER NOT NULL
);

CREATE TABLE cycle_histograms (
    run_id VARCHAR NOT NULL,
    subject VARCHAR NOT NULL,      -- a bus, or a FIFO
    measure VARCHAR NOT NULL,      -- a burst length, a latency or occupancy
    value BIGINT NOT NULL,
    count BIGINT NOT NULL
);

CREATE TABLE cycle_series (
    run_id VARCHAR NOT NULL,
    subject VARCHAR NOT NULL,
    measure VARCHAR NOT NULL,      -- transfers, bytes or stalled, for each cycle; outstanding; occupancy
    start_cycle INTEGER NOT NULL,
    end_cycle INTEGER NOT NULL,
    mean DOUBLE NOT NULL,
    peak DOUBLE
);

-- Shares of the time in which the design has traffic.
CREATE TABLE cycle_stages (
    run_id VARCHAR NOT NULL,
    instance VARCHAR NOT NULL,
    inputs_wait DOUBLE NOT NULL,
    starved DOUBLE NOT NULL,
    blocked DOUBLE NOT NULL,
    busy DOUBLE NOT NULL           -- neither starved nor blocked
);

CREATE TABLE cycle_phases (
    run_id VARCHAR NOT NULL,
    start_cycle INTEGER NOT NULL,
    end_cycle INTEGER NOT NULL,
    bottleneck VARCHAR
);

-- Of a design that hangs. Each lasts from its cycle to the end of the trace.
CREATE TABLE cycle_waits (
    run_id VARCHAR NOT NULL,
    waiter VARCHAR NOT NULL,
    waits_on VARCHAR NOT NULL,
    bus VARCHAR NOT NULL,
    waits_for VARCHAR NOT NULL,
    cycle INTEGER NOT NULL
);

CREATE TABLE cycle_transitions (
    run_id VARCHAR NOT NULL,
    register VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    next_state VARCHAR NOT NULL,
    count BIGINT NOT NULL
);
