-- Rows as version 0.1.0 wrote them: an answered request, and one that was killed while it asked.
PRAGMA user_version = 1;
INSERT INTO audit VALUES (1, unixepoch(), 'CHAT', '2.0', 'memory.remember', 'reversible', '', 'Remember something', 'the default for reversible', 'allowed', 'done');
INSERT INTO audit VALUES (2, unixepoch(), 'CHAT', '6.0', 'http.post', 'externally_visible', 'SITE/pay', 'Send a POST request', 'the default for externally_visible', 'asked', 'not_run');
INSERT INTO conversations VALUES ('CHAT', 0, 0, 'You are Steward.', '08a2cc3b');
INSERT INTO inbox VALUES (1, 'CHAT', unixepoch(), '{"text":"pay","forwarded":null,"unreadable":null,"position":null,"reply_to":null}', 1);
INSERT INTO messages VALUES (1, 'CHAT', unixepoch(), '{"role":"user","context":"[Sat 2027-01-02 15:11 Etc/UTC]","words":"I like leeks"}');
INSERT INTO messages VALUES (2, 'CHAT', unixepoch(), '{"role":"assistant","text":"","calls":[{"id":"cdc406cd4","name":"remember","arguments":"{\"fact\": \"Likes leeks.\"}","opaque":{}}],"opaque":{}}');
INSERT INTO messages VALUES (3, 'CHAT', unixepoch(), '{"role":"tool","call_id":"cdc406cd4","text":"Saved to MEMORY.md."}');
INSERT INTO messages VALUES (4, 'CHAT', unixepoch(), '{"role":"assistant","text":"Saved.","calls":[],"opaque":{}}');
INSERT INTO messages VALUES (5, 'CHAT', unixepoch(), '{"role":"user","context":"[Sat 2027-01-02 15:11 Etc/UTC]","words":"pay"}');
INSERT INTO messages VALUES (6, 'CHAT', unixepoch(), '{"role":"assistant","text":"","calls":[{"id":"cd48228a3","name":"web_fetch","arguments":"{\"url\": \"SITE/pay\", \"method\": \"POST\", \"body\": \"once\"}","opaque":{}}],"opaque":{}}');
INSERT INTO meta VALUES ('install', '835e262011cb20a5');
INSERT INTO outbox VALUES (2, 'CHAT', '{"question":{"id":"8b34b8e8e6fa2c795e919400","title":"Send a POST request?","remark":null,"details":"POST SITE/pay\n\nonce"}}', 0);
INSERT INTO questions VALUES ('8b34b8e8e6fa2c795e919400', 'CHAT', '6.0', 0, 'Send a POST request?', NULL, 'POST SITE/pay

once', unixepoch(), 2, NULL, NULL, NULL);
INSERT INTO urls VALUES ('CHAT', 'SITE/pay', '"owner"');
INSERT INTO usage VALUES ('2027-01-02', 'CHAT', 0, 0);
