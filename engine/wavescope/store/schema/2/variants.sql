-- One plan for the whole model, found under an error bound: a point of the model's front.
CREATE TABLE variant_points (
    run_id VARCHAR NOT NULL,
    point INTEGER NOT NULL,       -- the most exact first; its plan is the run's file plan-POINT.json
    error DOUBLE NOT NULL,        -- relative Euclidean error of the output, at the worst held-out call
    kl DOUBLE,                    -- of logits: the mean KL divergence from the original's, in nats
    top_token DOUBLE,             -- of logits: the share of positions with the original's likeliest token
    worst_cosine DOUBLE,          -- of other outputs: the least cosine between a row and the original's
    calls INTEGER NOT NULL,       -- how many calls those were measured on
    weight_bytes BIGINT NOT NULL,
    chosen BOOLEAN NOT NULL,      -- the run's own plan
    single BOOLEAN NOT NULL       -- the best plan under the bound that has the same precisions at every shape
);

-- The whole model under one of those plans, at one of the shapes of variant_speeds.
CREATE TABLE variant_point_speeds (
    run_id VARCHAR NOT NULL,
    point INTEGER NOT NULL,
    sample INTEGER NOT NULL,
    shape VARCHAR NOT NULL,
    latency_us DOUBLE NOT NULL    -- median
);

-- One layer's precision under one of those plans, at one of the shapes of variant_latencies.
CREATE TABLE variant_layers (
    run_id VARCHAR NOT NULL,
    point INTEGER NOT NULL,
    place INTEGER NOT NULL,       -- in the order in which the model runs them
    layer VARCHAR NOT NULL,       -- the modules whose weights it reads
    weights BIGINT NOT NULL,      -- how many it has
    sample INTEGER NOT NULL,
    shape VARCHAR NOT NULL,
    precision VARCHAR NOT NULL    -- weights-activations, such as int8g32-int16
);
