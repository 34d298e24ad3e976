-- Messages of an inbox that the screen has flagged.
CREATE TABLE held_mail (
    account TEXT NOT NULL,
    validity INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    PRIMARY KEY (account, validity, uid)
) WITHOUT ROWID;
