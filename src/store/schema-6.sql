-- A chat command that takes time or a yes, as JSON. Such a row is no message, and counts as taken.
ALTER TABLE inbox ADD COLUMN errand TEXT;

-- The specialist who answers in it.
ALTER TABLE conversations ADD COLUMN specialist TEXT;

-- The run whose budget it spends, if that is another.
ALTER TABLE runs ADD COLUMN payer INTEGER;

-- Work that is handed to a specialist, until its caller has the answer.
CREATE TABLE delegations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    caller TEXT NOT NULL,
    step TEXT NOT NULL,
    payer INTEGER NOT NULL,
    specialist TEXT NOT NULL,
    -- The start of what was asked.
    title TEXT NOT NULL,
    -- Where its files and receipts go.
    chat TEXT NOT NULL,
    -- Its caller's step waits for it. Otherwise its answer comes as a message.
    is_awaited INTEGER NOT NULL,
    is_stopped INTEGER NOT NULL DEFAULT 0,
    answer TEXT
);
