# Every key is optional. `steward config check` tests this file, and `steward config show` prints
# every setting in force. Restart Steward after a change.

# timezone: Europe/London
# model:
#   name: qwen3:8b
#   base_url: http://localhost:11434/v1
# telegram:
#   owners: [123456789]
# folders:
#   notes: {path: ~/Notes, access: rw}
# sandbox:
#   timeout: 2m
