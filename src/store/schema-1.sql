-- Times are seconds since 1970.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    -- Messages up to this id came before the last /reset.
    starts_after INTEGER NOT NULL DEFAULT 0,
    -- Outside text has reached the model.
    marked INTEGER NOT NULL DEFAULT 0,
    -- The standing instructions as this segment shows them, and a digest of the files they stand for.
    standing TEXT NOT NULL DEFAULT '',
    standing_digest TEXT NOT NULL DEFAULT ''
) WITHOUT ROWID;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    body TEXT NOT NULL
);
CREATE INDEX messages_by_conversation ON messages (conversation, id);

-- Who wrote each URL of a conversation first.
CREATE TABLE urls (
    conversation TEXT NOT NULL,
    url TEXT NOT NULL,
    author TEXT NOT NULL,
    PRIMARY KEY (conversation, url)
) WITHOUT ROWID;

-- Sites that a conversation has sent something of the model's making.
CREATE TABLE told_sites (
    conversation TEXT NOT NULL,
    site TEXT NOT NULL,
    PRIMARY KEY (conversation, site)
) WITHOUT ROWID;

-- The channel's own key of every request taken, so that one delivered twice acts once.
CREATE TABLE received (key TEXT PRIMARY KEY, at INTEGER NOT NULL DEFAULT (unixepoch())) WITHOUT ROWID;

-- Messages that are not answered yet.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    body TEXT NOT NULL,
    in_transcript INTEGER NOT NULL DEFAULT 0
);

-- Events that are not delivered yet.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL,
    event TEXT NOT NULL,
    parts_sent INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE questions (
    id TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    step TEXT NOT NULL,
    -- Which of the step's actions it is about.
    nth INTEGER NOT NULL,
    title TEXT NOT NULL,
    remark TEXT,
    details TEXT NOT NULL,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    outbox_id INTEGER NOT NULL,
    -- The positions in the chat of its first and last message.
    shown_from INTEGER,
    shown_to INTEGER,
    verdict TEXT
);
CREATE INDEX questions_by_step ON questions (step);
CREATE INDEX open_questions ON questions (conversation) WHERE verdict IS NULL;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    origin TEXT NOT NULL,
    -- The tool call: its message's id and its place in that message.
    step TEXT NOT NULL,
    action TEXT NOT NULL,
    tier TEXT NOT NULL,
    target TEXT NOT NULL,
    summary TEXT NOT NULL,
    rule TEXT NOT NULL,
    decision TEXT NOT NULL,
    outcome TEXT NOT NULL
);
CREATE INDEX audit_by_step ON audit (step);
CREATE INDEX unfinished_actions ON audit (origin) WHERE outcome = 'started';
CREATE INDEX outward_actions ON audit (target) WHERE tier NOT IN ('read_only', 'reversible');

CREATE TABLE usage (
    day TEXT NOT NULL,
    conversation TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    PRIMARY KEY (day, conversation)
) WITHOUT ROWID;
