"""The archive's tables: the script that makes version 1, and the one that converts it to the present version."""

_VERSION_1 = """
    CREATE TABLE entries (
        n INTEGER PRIMARY KEY AUTOINCREMENT, store, id, subject, predicate, content, began, began_by, ended, ended_by
    );
    CREATE TABLE pending (seq, store, id, subject, predicate, content, at, client);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    -- One row: every delete since then is known.
    CREATE TABLE history_begins AS SELECT (julianday('now') - 2440587.5) * 86400 AS at;
"""

_TABLES = """
    -- One row for each triple, memory or proof that is there, or was. `Change` says what the parts hold.
    CREATE TABLE entries (
        n INTEGER PRIMARY KEY,
        store TEXT NOT NULL,
        live INTEGER NOT NULL,          -- whether its latest change stores it
        last_write INTEGER NOT NULL,    -- the highest `write` among its changes
        created_at REAL NOT NULL,
        id TEXT NOT NULL,
        subject TEXT,
        predicate TEXT,
        content TEXT                    -- NULL in a row that only says that this id must not come back
    );
    -- Each time that somebody stored or deleted an entry. All the changes of one write have one number.
    CREATE TABLE changes (
        number INTEGER NOT NULL,        -- 0 for what was there before the history began
        entry INTEGER NOT NULL,
        stores INTEGER NOT NULL,
        repeats INTEGER NOT NULL,       -- whether the entry was stored, or deleted, already
        at REAL NOT NULL,
        client TEXT,                    -- NULL if we found it in Cortex
        write INTEGER,                  -- its sequence number in the journal
        PRIMARY KEY (number, entry)
    ) WITHOUT ROWID;
    -- The ids that a memory or proof had before Cortex named it anew.
    CREATE TABLE earlier_ids (id TEXT PRIMARY KEY, latest TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE counts (store TEXT PRIMARY KEY, live INTEGER NOT NULL) WITHOUT ROWID;
"""

# Version 1 had a row for each stay of an entry, with times and no numbers, and queued writes in a table of their own.
# Its changes are numbered by time, but those of one entry keep their order whatever the clock said.
_CONVERSION = """
    CREATE TEMP TABLE old_changes AS
    WITH steps(store, id, place, stores, at, client, write) AS (
        SELECT store, id, n, 1, began, began_by, NULL FROM old_entries WHERE content NOT NULL
        UNION ALL
        SELECT store, id, n, 0, ended, ended_by, NULL FROM old_entries WHERE content NOT NULL AND ended NOT NULL
        UNION ALL
        SELECT store, id, (1 << 62) + seq, content NOT NULL, at, client, seq FROM pending
    ),
    ordered AS (SELECT *, max(at) OVER (PARTITION BY store, id ORDER BY place, stores DESC) AS moment FROM steps)
    SELECT row_number() OVER (ORDER BY moment, place, stores DESC) AS number, store, id, stores, at, client, write
    FROM ordered;
    INSERT INTO old_changes
    SELECT 0, store, id, 0, max(ended), NULL, NULL FROM old_entries GROUP BY store, id HAVING count(content) = 0;

    INSERT INTO entries
    SELECT max(n), store, 0, 0, began, id, subject, predicate, content FROM old_entries GROUP BY store, id;
    CREATE UNIQUE INDEX entries_by_id ON entries (store, id);
    INSERT INTO entries SELECT NULL, store, 0, 0, at, id, subject, predicate, content
    FROM pending WHERE true ORDER BY seq
    ON CONFLICT (store, id) DO UPDATE SET subject = excluded.subject, predicate = excluded.predicate,
        content = excluded.content, created_at = excluded.created_at WHERE excluded.content NOT NULL;
    INSERT INTO changes
    SELECT number, n, stores, stores = lag(stores, 1, 0) OVER (PARTITION BY n ORDER BY number), at, client, write
    FROM old_changes JOIN entries USING (store, id) ORDER BY number, n;
    CREATE INDEX changes_by_entry ON changes (entry);
    UPDATE entries SET
        live = (SELECT stores FROM changes WHERE entry = n ORDER BY number DESC),
        last_write = (SELECT coalesce(max(write), 0) FROM changes WHERE entry = n);
    INSERT INTO counts SELECT value, (SELECT count(*) FROM entries WHERE store = value AND live)
    FROM json_each('["triples", "memories", "proofs"]');

    ALTER TABLE history_begins ADD COLUMN number INTEGER NOT NULL DEFAULT 0;
    UPDATE history_begins SET number = (
        SELECT coalesce(max(number), 0) FROM changes WHERE at <= history_begins.at AND write IS NULL
    );
    UPDATE facts SET name = 'position' WHERE name = 'batch';
    INSERT INTO facts SELECT 'last_write', seq FROM pending ORDER BY seq DESC LIMIT 1;
    INSERT INTO facts SELECT 'converted', (SELECT json_group_array(DISTINCT seq) FROM pending) FROM facts LIMIT 1;
    DELETE FROM facts WHERE name GLOB 'unsaved_*';
    UPDATE facts SET value = json_set(value, '$[2]', coalesce(
        (SELECT min(number) - 1 FROM changes WHERE entry > json_extract(value, '$[2]') AND number),
        (SELECT coalesce(max(number), 0) FROM changes)
    )) WHERE name = 'snapshot_mark' AND value != 'null';
    DROP TABLE old_changes;
    DROP TABLE old_entries;
    DROP TABLE pending;
"""

_INDEXES = """
    CREATE INDEX live_by_subject ON entries (store, subject) WHERE live;
    CREATE INDEX live_by_predicate ON entries (store, predicate) WHERE live;
    CREATE INDEX live_by_node ON entries (store, content) WHERE live AND store = 'triples' AND +content >= '{';
    CREATE INDEX changes_by_write ON changes (write) WHERE write NOT NULL;
    CREATE INDEX expiring_changes ON changes (number) WHERE repeats OR NOT stores;
    CREATE INDEX earlier_by_latest ON earlier_ids (latest);
    CREATE TRIGGER count_new AFTER INSERT ON entries WHEN new.live
    BEGIN UPDATE counts SET live = live + 1 WHERE store = new.store; END;
    CREATE TRIGGER count_changed AFTER UPDATE OF live ON entries WHEN new.live != old.live
    BEGIN UPDATE counts SET live = live + new.live - old.live WHERE store = new.store; END;
    CREATE TRIGGER forget_entry AFTER DELETE ON entries BEGIN
        UPDATE counts SET live = live - old.live WHERE store = old.store;
        DELETE FROM changes WHERE entry = old.n;
        DELETE FROM earlier_ids WHERE latest = old.id;
    END;
"""

_PUT_ASIDE = """
    DROP VIEW IF EXISTS present;
    DROP TRIGGER IF EXISTS history_expires;
    ALTER TABLE entries RENAME TO old_entries;
"""

FORMATS = (_VERSION_1, _PUT_ASIDE + _TABLES + _CONVERSION + _INDEXES)
