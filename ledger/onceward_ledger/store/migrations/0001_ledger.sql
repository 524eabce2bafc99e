-- One row. A database belongs to one state domain, and its partition count never changes,
-- because that decides which stream a capability lives in.
CREATE TABLE ledger (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    state_domain text NOT NULL,
    partitions integer NOT NULL
);

-- The head of each stream: one for each partition, and -1 for control.
-- Whoever holds the lock on a row is that stream's only writer.
CREATE TABLE streams (
    stream integer PRIMARY KEY,
    number bigint NOT NULL DEFAULT 0,
    hash text
);

-- The outbox: each signed event, byte for byte as it goes on its topic.
CREATE TABLE journal (
    stream integer,
    number bigint CHECK (number > 0),
    event bytea NOT NULL,
    PRIMARY KEY (stream, number)
);

-- An event that the relay saw acknowledged, and where. It spares a search from the topic's start.
CREATE TABLE relay_marks (
    stream integer PRIMARY KEY,
    number bigint NOT NULL,
    kafka_offset bigint NOT NULL
);

CREATE TABLE capabilities (
    capability_id text COLLATE "C" PRIMARY KEY,
    receipt_digest text NOT NULL,
    name text NOT NULL,
    issued text NOT NULL,  -- the receipt and its authorization
    ancestors text[] NOT NULL,  -- from the root down
    allowances text[] NOT NULL,  -- each allowance that gates it
    total bigint NOT NULL,
    unit text NOT NULL,
    scale smallint NOT NULL,
    reserved bigint NOT NULL CHECK (reserved >= 0),
    consumed bigint NOT NULL CHECK (consumed >= 0),
    revoked boolean NOT NULL,
    CONSTRAINT p1_within_budget CHECK (reserved + consumed <= total)
) WITH (fillfactor = 50);  -- room on the page keeps a change of balance out of the indexes

CREATE INDEX capabilities_by_name ON capabilities (name);
CREATE INDEX capabilities_by_allowance ON capabilities USING gin (allowances);

CREATE TYPE amount AS (amount bigint, unit text, scale smallint);

-- Rows are never deleted: each is the tombstone of its id (P5).
CREATE TABLE operations (
    capability_id text COLLATE "C",
    operation_id text COLLATE "C",
    receipt_digest text NOT NULL,
    revision integer NOT NULL,
    state text NOT NULL CHECK (state IN (
        'refused', 'reserved', 'not_entered', 'delegated',
        'provider_entered', 'executed', 'indeterminate'
    )),
    effect text NOT NULL CHECK (effect IN ('unknown', 'ruled_out', 'confirmed')),
    code text,
    detail text,

    action_type text,
    action_digest text,
    action json,
    amount amount,
    adapter text,
    domain text,
    epoch bigint,
    fence text,

    held boolean NOT NULL,
    needs_approval boolean NOT NULL,
    approver text,

    recorded_at timestamptz NOT NULL,
    deadline timestamptz,
    entered_at timestamptz,
    attempt text,
    running_until timestamptz,

    provider_ref text,
    result text,
    result_digest text,

    stream integer NOT NULL,
    idempotency_key text COLLATE "C" NOT NULL,
    nonce text,
    traceparent text,
    event_numbers bigint[] NOT NULL,

    due_at timestamptz,  -- when its next timer fires; never null before it has ended (P8)
    repeats integer NOT NULL,
    round integer NOT NULL,
    abandoned_until timestamptz,

    PRIMARY KEY (capability_id, operation_id),
    CHECK (due_at IS NOT NULL OR state NOT IN ('reserved', 'provider_entered'))
);

CREATE INDEX operations_by_due_time ON operations (stream, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX operations_unknown ON operations (stream)
    WHERE state = 'indeterminate' AND effect = 'unknown';
CREATE INDEX operations_by_time ON operations (recorded_at);
-- A finding counts only after entry.
CREATE UNIQUE INDEX operations_by_idempotency_key ON operations (idempotency_key)
    WHERE entered_at IS NOT NULL;

-- Shared by all partitions, so its key is what lets only one of two racing writers in (P6).
CREATE TABLE fences (
    fence text COLLATE "C" PRIMARY KEY,
    capability_id text,
    operation_id text,
    closed boolean NOT NULL
);

CREATE TABLE allowances (
    allowance_id text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    status text NOT NULL CHECK (status IN ('active', 'suspended', 'revoked')),
    terms json NOT NULL,
    windows json NOT NULL
) WITH (fillfactor = 50);

-- Admission domains. One that has no row yet has the state of '*'.
CREATE TABLE domains (
    name text PRIMARY KEY,
    frozen boolean NOT NULL,
    epoch bigint NOT NULL
);
INSERT INTO domains VALUES ('*', false, 0);

-- What works once: issuance authorizations, and the ids of control changes with their answers.
CREATE TABLE consumptions (
    id text COLLATE "C" PRIMARY KEY,
    consumed_by text NOT NULL,
    answer text
);

-- The rules never try any of the following. These triggers are for the day that they do.
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': ' || TG_NAME;
END
$$;

CREATE TRIGGER is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON journal
    EXECUTE FUNCTION refuse();

CREATE TRIGGER is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON consumptions
    EXECUTE FUNCTION refuse();

CREATE TRIGGER p3_nothing_comes_back BEFORE UPDATE ON capabilities FOR EACH ROW
    WHEN (new.consumed < old.consumed OR new.revoked < old.revoked)
    EXECUTE FUNCTION refuse();

CREATE TRIGGER terms_are_fixed
    BEFORE DELETE OR TRUNCATE
    OR UPDATE OF capability_id, receipt_digest, issued, ancestors, allowances, total, unit, scale
    ON capabilities
    EXECUTE FUNCTION refuse();

CREATE TRIGGER p2_enters_once BEFORE UPDATE ON operations FOR EACH ROW
    WHEN (
        old.attempt IS NOT NULL AND new.attempt IS DISTINCT FROM old.attempt
        OR old.state = 'provider_entered' AND new.state NOT IN (old.state, 'executed', 'indeterminate')
        OR old.effect <> 'unknown' AND new.effect NOT IN (old.effect, 'confirmed')
        OR old.state NOT IN ('reserved', 'provider_entered') AND new.state <> old.state
    )
    EXECUTE FUNCTION refuse();

CREATE TRIGGER p5_tombstones_stay BEFORE DELETE OR TRUNCATE ON operations
    EXECUTE FUNCTION refuse();

CREATE TRIGGER p6_closed_for_good BEFORE UPDATE ON fences FOR EACH ROW
    WHEN (old.closed)
    EXECUTE FUNCTION refuse();

CREATE TRIGGER p6_fences_stay BEFORE DELETE OR TRUNCATE ON fences
    EXECUTE FUNCTION refuse();
