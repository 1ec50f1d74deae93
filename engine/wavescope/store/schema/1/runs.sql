CREATE TABLE meta (
    format_version INTEGER NOT NULL,
    samples_loaded BOOLEAN NOT NULL  -- so that deleted samples stay deleted
);
INSERT INTO meta VALUES (1, false);

CREATE TABLE runs (
    id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,         -- the engine: tuning, variants or cycles
    task VARCHAR NOT NULL,         -- what the engine was asked to do
    name VARCHAR NOT NULL,
    notes VARCHAR NOT NULL,
    params VARCHAR NOT NULL,       -- JSON object
    seed BIGINT NOT NULL,
    status VARCHAR NOT NULL,       -- queued, running, done, failed, cancelled or interrupted
    parent_id VARCHAR,             -- the run that this one repeats
    origin VARCHAR NOT NULL,       -- local, bundle or sample
    executes VARCHAR,              -- the user's code that the run may execute: python, calyx or none
    command VARCHAR NOT NULL,      -- the shell command that reproduces it
    environment VARCHAR NOT NULL,  -- JSON object: machine, device, threads, versions
    headline VARCHAR NOT NULL,     -- the main result, in a few words
    summary VARCHAR NOT NULL,      -- JSON object: what the command prints with --json
    error VARCHAR,
    created_at TIMESTAMP NOT NULL, -- all times are UTC
    queued_at TIMESTAMP NOT NULL,  -- when it was last submitted, resumed or imported here
    started_at TIMESTAMP,
    finished_at TIMESTAMP,
    pinned BOOLEAN DEFAULT false,  -- the baseline that other runs of its kind are compared with
    revision BIGINT NOT NULL       -- grows with every change to the run or its rows
);

CREATE TABLE run_files (
    run_id VARCHAR NOT NULL,
    role VARCHAR NOT NULL,    -- input or output
    name VARCHAR NOT NULL,    -- a relative path with forward slashes
    sha256 VARCHAR NOT NULL,  -- the content's name in the folder beside the database
    size_bytes BIGINT NOT NULL
);
