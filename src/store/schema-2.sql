-- One stretch of work, from a request to its answer. An undo is a run too.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    ended_at INTEGER,
    -- The start of what was asked.
    request TEXT NOT NULL,
    -- Outward writes so far, a batch counting once.
    sends INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX open_runs ON runs (conversation) WHERE ended_at IS NULL;

ALTER TABLE audit ADD COLUMN run INTEGER;
CREATE INDEX audit_by_run ON audit (run);

-- What "always" would allow, if it is offered.
ALTER TABLE questions ADD COLUMN always TEXT;
-- When a program gave up on it.
ALTER TABLE questions ADD COLUMN given_up_at INTEGER;
CREATE INDEX given_up_questions ON questions (conversation, given_up_at) WHERE given_up_at IS NOT NULL;

-- The source of the first outside text that read like instructions.
ALTER TABLE conversations ADD COLUMN suspect TEXT;

-- The run to undo. Such a row is no message, and counts as taken.
ALTER TABLE inbox ADD COLUMN undo INTEGER;

-- Each writable folder as it was last seen. `root` is its path on the host, and `dir` is beneath it.
CREATE TABLE checkpoint_entries (
    root TEXT NOT NULL,
    dir BLOB NOT NULL,
    name BLOB NOT NULL,
    -- A digest of its inode, size, mode and times; 0 if it must be read again.
    stamp INTEGER NOT NULL,
    node TEXT NOT NULL,
    PRIMARY KEY (root, dir, name)
) WITHOUT ROWID;

CREATE INDEX links_and_configs ON checkpoint_entries (root)
    WHERE name = x'636f6e666967' OR node ->> 'kind' = 'link';

-- The sum of the stamps of a directory's entries, so that an unchanged one needs no other row.
CREATE TABLE checkpoint_dirs (
    root TEXT NOT NULL,
    dir BLOB NOT NULL,
    stamp INTEGER NOT NULL,
    PRIMARY KEY (root, dir)
) WITHOUT ROWID;

-- What each run did to each path. NULL stands for "not there".
CREATE TABLE changes (
    run INTEGER NOT NULL,
    -- 'made', or how far a change that the host would run has come.
    list TEXT NOT NULL,
    root TEXT NOT NULL,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    -- Someone else may have had a hand in it.
    is_shared INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, list, root, path)
) WITHOUT ROWID;
