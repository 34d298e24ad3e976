-- What the model is told of the messages up to `starts_after`, unless those came before a /reset.
ALTER TABLE conversations ADD COLUMN summary TEXT;
-- A JSON list of ids. Those among these messages that it names are still seen word for word.
ALTER TABLE conversations ADD COLUMN kept TEXT NOT NULL DEFAULT '[]';
-- The images of the messages up to this id are left out.
ALTER TABLE conversations ADD COLUMN blind_through INTEGER NOT NULL DEFAULT 0;
-- What a member or group may use of the owner's. Empty for the owner.
ALTER TABLE conversations ADD COLUMN audience TEXT NOT NULL DEFAULT '';

-- It belongs to a run that kept crashing, and the model no longer sees it.
ALTER TABLE messages ADD COLUMN is_set_aside INTEGER NOT NULL DEFAULT 0;

-- The run's own messages have higher ids than this.
ALTER TABLE runs ADD COLUMN after_message INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET after_message = (
    SELECT coalesce(max(id), 0) FROM messages
    WHERE conversation = runs.conversation AND json_array_length(body, '$.calls') = 0
) WHERE ended_at IS NULL;
-- A core is working on it. Found so at a start, that core has crashed.
ALTER TABLE runs ADD COLUMN is_active INTEGER NOT NULL DEFAULT 0;
-- Those within a call, and any others since its last finished call.
ALTER TABLE runs ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN crashes_in_calls INTEGER NOT NULL DEFAULT 0;
-- What counts against its budget, since it began or the owner said to go on.
ALTER TABLE runs ADD COLUMN steps INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN charged_tokens INTEGER NOT NULL DEFAULT 0;
-- Cached tokens are a part of the input. Dollars leave out the unpriced tokens.
ALTER TABLE runs ADD COLUMN input_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN output_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN unpriced_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN dollars REAL NOT NULL DEFAULT 0;

ALTER TABLE usage ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN unpriced_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN dollars REAL NOT NULL DEFAULT 0;
UPDATE usage SET unpriced_tokens = input_tokens + output_tokens;

-- The conversation that it is shown and answered in.
ALTER TABLE questions ADD COLUMN asked_in TEXT NOT NULL DEFAULT '';
UPDATE questions SET asked_in = conversation;
CREATE INDEX shown_questions ON questions (asked_in) WHERE verdict IS NULL;

-- How often a core has begun to deliver it.
ALTER TABLE outbox ADD COLUMN tries INTEGER NOT NULL DEFAULT 0;

-- A digest of each chat message's latest text, which tells an edit from other news of it.
CREATE TABLE wordings (
    conversation TEXT NOT NULL,
    position INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (conversation, position)
) WITHOUT ROWID;
