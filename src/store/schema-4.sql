CREATE TABLE tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The member or group whose task it is; 0 for the owner.
    guest INTEGER NOT NULL,
    name TEXT NOT NULL,
    -- The name in lower case.
    key TEXT NOT NULL,
    -- The conversation that it was asked for in.
    chat TEXT NOT NULL,
    state TEXT NOT NULL,
    -- NULL unless it is active and has a slot to come.
    due_at INTEGER,
    -- Failed runs in a row.
    failures INTEGER NOT NULL,
    plan TEXT NOT NULL,
    changed_at INTEGER NOT NULL DEFAULT (unixepoch())
);
CREATE UNIQUE INDEX task_names ON tasks (guest, key) WHERE state != '"deleted"';
CREATE INDEX due_tasks ON tasks (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ended_tasks ON tasks (state, changed_at);

-- Each time that a task was set off.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task INTEGER NOT NULL,
    conversation TEXT NOT NULL,
    cause TEXT NOT NULL,
    -- Its slot, or when it was asked for.
    at INTEGER NOT NULL,
    -- Other slots that it stands for.
    missed INTEGER NOT NULL,
    is_late INTEGER NOT NULL,
    -- A hook's body, a script's finding or a draft's call, until it ends.
    input TEXT,
    stage TEXT NOT NULL DEFAULT '"waiting"',
    is_stopped INTEGER NOT NULL DEFAULT 0,
    -- Where its report and its questions go.
    chat TEXT NOT NULL DEFAULT '',
    most_tokens INTEGER,
    -- A JSON list of what its grant did not cover.
    skipped TEXT NOT NULL DEFAULT '[]',
    -- NULL until it ends.
    ending TEXT,
    delivery TEXT,
    outbox_id INTEGER,
    -- The owner has its report, and their chat's model has not.
    is_untold INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_task ON jobs (task, id);
CREATE INDEX open_jobs ON jobs (task) WHERE ending IS NULL;
CREATE INDEX untold_jobs ON jobs (chat) WHERE is_untold;

-- Questions about a task that no run waits for, and what a yes does.
CREATE TABLE task_offers (question TEXT PRIMARY KEY, task INTEGER NOT NULL, offer TEXT NOT NULL) WITHOUT ROWID;

-- What the heartbeat has told the owner.
CREATE TABLE findings (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    text TEXT NOT NULL
);
