"""The tables, and all that is done to them.

A claim is an `epoch`, which is never given out twice, and a time at which it `expires` on the
database's clock. Expiry only lets others take the thread; what fences a writer is that the epoch
has changed. So an outage, however long, costs a worker only the threads that others then take.

Each statement is a whole transaction, so a worker that is paused holds no lock. Each checks its
condition on the row that it changes: under READ COMMITTED, one that had to wait for that row checks
again once it has it.
"""

#: Each runs once, in one transaction. Add to the end, and change none that has been released.
MIGRATIONS = (
    """
    CREATE TABLE {schema}.codex_trio_versions (version integer PRIMARY KEY);
    CREATE SEQUENCE {schema}.epochs;
    CREATE TABLE {schema}.threads (
        id text COLLATE "C" PRIMARY KEY,
        length bigint NOT NULL DEFAULT 0,
        written_us bigint,
        labels text[],
        owner text,
        epoch bigint,
        expires timestamptz NOT NULL,
        adoptable boolean NOT NULL DEFAULT false
    );
    CREATE INDEX ON {schema}.threads (written_us, id);
    CREATE INDEX ON {schema}.threads USING gin (labels);
    CREATE INDEX ON {schema}.threads (id) WHERE owner IS NOT NULL OR adoptable;
    CREATE TABLE {schema}.records (
        thread_id text COLLATE "C" REFERENCES {schema}.threads ON DELETE CASCADE,
        number bigint,
        data bytea NOT NULL,  -- UTF-8 JSON, whatever the encoding of the database.
        PRIMARY KEY (thread_id, number)
    )
    """,
)

# A stronger `synchronous_commit` is kept.
CONFIGURE = """
    SELECT set_config('statement_timeout', %(timeout_ms)s, false),
        set_config('default_transaction_isolation', 'read committed', false),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', false)
        END
"""
INSPECT = """
    SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = %(schema)s), EXISTS (
        SELECT FROM pg_tables WHERE schemaname = %(schema)s AND tablename = 'codex_trio_versions'
    )
"""
VERSION = "SELECT coalesce(max(version), 0) FROM {schema}.codex_trio_versions"

# An owner that died before its first record has left a row, but no thread.
CREATE = """
    INSERT INTO {schema}.threads (id, owner, epoch, expires)
    VALUES (%(id)s, %(worker)s, nextval('{schema}.epochs'), clock_timestamp() + %(lease)s)
    ON CONFLICT (id) DO UPDATE
        SET owner = excluded.owner, epoch = excluded.epoch, expires = excluded.expires
        WHERE threads.length = 0 AND threads.expires <= clock_timestamp()
    RETURNING epoch
"""
CLAIM = """
    UPDATE {schema}.threads
    SET owner = %(worker)s, epoch = nextval('{schema}.epochs'),
        expires = clock_timestamp() + %(lease)s, adoptable = adoptable OR owner IS NOT NULL
    WHERE id = %(id)s AND length > 0 AND expires <= clock_timestamp()
    RETURNING epoch
"""
STATUS = """
    SELECT length > 0, CASE WHEN expires > clock_timestamp() THEN owner END
    FROM {schema}.threads WHERE id = %(id)s
"""

# The writer numbers its records, so a batch whose commit it never heard of lands on itself.
# A `length` below `saved` means that the database has gone back in time, as after a restore.
APPEND = """
    WITH thread AS (
        UPDATE {schema}.threads
        SET length = greatest(length, %(saved)s::bigint + cardinality(%(batch)b::bytea[])),
            written_us = extract(epoch FROM clock_timestamp()) * 1000000,
            labels = coalesce(labels, %(labels)s::text[]),
            expires = clock_timestamp() + %(lease)s
        WHERE id = %(id)s AND epoch = %(epoch)s AND length >= %(saved)s::bigint
        RETURNING id
    ), stored AS (
        INSERT INTO {schema}.records
        SELECT id, %(saved)s::bigint + number, data
        FROM thread, unnest(%(batch)b::bytea[]) WITH ORDINALITY AS batch (data, number)
        ON CONFLICT DO NOTHING
    )
    SELECT id FROM thread
"""

# Returns the epochs that are lost. It waits for no row: an append extends the lease of its own.
# It also sweeps the rows of owners that died before their first record.
RENEW = """
    WITH held AS (
        SELECT * FROM unnest(%(ids)s::text[], %(epochs)s::bigint[]) AS held (id, epoch)
    ), renewed AS (
        UPDATE {schema}.threads SET expires = clock_timestamp() + %(lease)s
        WHERE id IN (
            SELECT id FROM {schema}.threads JOIN held USING (id, epoch)
            FOR NO KEY UPDATE OF threads SKIP LOCKED
        )
    ), swept AS (
        DELETE FROM {schema}.threads WHERE id IN (
            SELECT id FROM {schema}.threads
            WHERE owner IS NOT NULL AND length = 0 AND expires < now() - interval '1 day'
                AND epoch <> ALL (%(epochs)s::bigint[])
            FOR UPDATE SKIP LOCKED
        )
    )
    SELECT epoch FROM held
    WHERE NOT EXISTS (SELECT FROM {schema}.threads WHERE id = held.id AND epoch = held.epoch)
"""

DISCARD = """
    DELETE FROM {schema}.threads WHERE id = %(id)s AND epoch = %(epoch)s AND length = 0 RETURNING id
"""
RELEASE = """
    UPDATE {schema}.threads
    SET owner = NULL, epoch = NULL, expires = '-infinity',
        adoptable = coalesce(%(adoptable)s, adoptable)
    WHERE id = %(id)s AND epoch = %(epoch)s
    RETURNING id
"""
DELETE = """
    DELETE FROM {schema}.threads
    WHERE id = %(id)s AND length > 0 AND expires <= clock_timestamp()
    RETURNING id
"""

LOAD = """
    SELECT length, number, data FROM {schema}.threads LEFT JOIN {schema}.records ON thread_id = id
    WHERE id = %(id)s AND length > 0
    ORDER BY number
"""
LIST = """
    SELECT written_us, id, CASE WHEN expires > clock_timestamp() THEN owner END,
        (SELECT data FROM {schema}.records WHERE thread_id = id AND number = 1)
    FROM {schema}.threads
    WHERE (written_us, id) < (%(written)s, %(id)s) AND labels @> %(labels)s::text[]
    ORDER BY written_us DESC, id DESC
    LIMIT %(count)s
"""
ORPHANS = """
    SELECT id FROM {schema}.threads
    WHERE (owner IS NOT NULL OR adoptable) AND length > 0 AND expires <= clock_timestamp()
    ORDER BY id
"""
