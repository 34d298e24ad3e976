-- Who may use the console, by a digest of their token. A link's code works once, and is traded for a token.
CREATE TABLE logins (digest TEXT PRIMARY KEY, is_link INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;

-- What the console's chat shows.
CREATE TABLE chat_lines (id INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL DEFAULT (unixepoch()), line TEXT NOT NULL);

-- A client of /v1 sends its whole history, and a digest of that names the conversation.
CREATE TABLE api_chats (digest TEXT PRIMARY KEY, conversation TEXT NOT NULL UNIQUE, system_digest TEXT NOT NULL) WITHOUT ROWID;

CREATE INDEX runs_by_conversation ON runs (conversation, id);
