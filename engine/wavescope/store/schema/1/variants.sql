-- A class of identical subgraphs, searched once.
CREATE TABLE variant_subgraphs (
    run_id VARCHAR NOT NULL,
    subgraph INTEGER NOT NULL,
    title VARCHAR NOT NULL,
    sites INTEGER NOT NULL,       -- how many times it occurs in the model
    share DOUBLE NOT NULL         -- of the model's time before any rewrite, averaged over the sample shapes
);

-- One variant of a subgraph: a node of its search tree. Number 0 is the original.
CREATE TABLE variant_nodes (
    run_id VARCHAR NOT NULL,
    subgraph INTEGER NOT NULL,
    number INTEGER NOT NULL,      -- in the order found
    variant VARCHAR NOT NULL,     -- its id, such as s0v12
    parent INTEGER,               -- the number of the node that it was reached from
    rules VARCHAR NOT NULL,       -- every move from the original, joined by '; '
    graph VARCHAR NOT NULL,       -- JSON: a list of {text, inputs}, inputs being places in the list
    weight_bytes BIGINT,          -- of one site: its own weights and those derived from them
    error DOUBLE,                 -- relative to the original's result; NULL if it did not run
    rejected VARCHAR,             -- the reason; NULL if the variant is valid
    on_front BOOLEAN NOT NULL,    -- no other variant is as good in every objective
    kept BOOLEAN NOT NULL,        -- the module holds it
    visits INTEGER NOT NULL,
    merges INTEGER NOT NULL,      -- how often another rule sequence led to the same graph
    elapsed_s DOUBLE NOT NULL,    -- since the search began
    hypervolume DOUBLE NOT NULL   -- of the front up to this variant, as a multiple of the original's
);

-- One valid variant at one sample shape, for one site.
CREATE TABLE variant_latencies (
    run_id VARCHAR NOT NULL,
    subgraph INTEGER NOT NULL,
    number INTEGER NOT NULL,
    sample INTEGER NOT NULL,      -- the shape's place, smallest first
    shape VARCHAR NOT NULL,
    kernels_us DOUBLE NOT NULL,   -- the sum of its kernel calls, each measured alone; the search's objective
    in_model_us DOUBLE,           -- measured whole, inside the model; finalists only
    noise DOUBLE,                 -- relative standard error of in_model_us
    chosen BOOLEAN NOT NULL       -- the module runs it at this shape
);

-- The whole model at one shape, interleaved with its peers.
CREATE TABLE variant_speeds (
    run_id VARCHAR NOT NULL,
    sample INTEGER NOT NULL,
    shape VARCHAR NOT NULL,
    system VARCHAR NOT NULL,      -- wavescope, eager or inductor
    latency_us DOUBLE NOT NULL,   -- median
    noise DOUBLE NOT NULL         -- relative standard error of the median
);
