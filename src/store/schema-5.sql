-- Digests of the owner's words that `remember` or `forget` has dealt with.
CREATE TABLE settled_words (digest TEXT PRIMARY KEY) WITHOUT ROWID;
