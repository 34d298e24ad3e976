-- What version 0.3.0 adds to those rows: a message that waits at the terminal, and a price.
PRAGMA user_version = 3;
INSERT INTO inbox (conversation, body) VALUES ('terminal:main', '{"text":"still there?","forwarded":null,"unreadable":null,"position":null,"reply_to":null,"quote":null,"attachment":null,"location":null,"is_edit":false,"more_may_follow":false,"is_among_others":false}');
UPDATE usage SET cached_tokens = 450, unpriced_tokens = 0, dollars = 1.5;
