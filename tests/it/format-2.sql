-- What version 0.2.0 adds to those rows: the open run, a file and a receipt on their way, and tokens spent.
PRAGMA user_version = 2;
INSERT INTO runs VALUES (1, 'CHAT', unixepoch(), NULL, 'pay', 0);
UPDATE audit SET run = 1 WHERE id = 2;
INSERT INTO outbox VALUES (0, 'CHAT', '{"file":{"name":"a.txt","origin":"/notes/a.txt","copy":"0a1b"}}', 0);
INSERT INTO outbox VALUES (1, 'CHAT', '{"receipt":{"text":"Receipt: 1 file added.","undo":null}}', 0);
UPDATE usage SET day = date(), input_tokens = 900, output_tokens = 100;
