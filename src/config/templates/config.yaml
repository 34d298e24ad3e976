# Every key is optional. `steward config check` tests this file, and `steward config show` prints
# every setting in force. Restart Steward after a change.

# timezone: Europe/London
# model:
#   name: qwen3:8b
#   base_url: http://localhost:11434/v1
#   window: 32768
#   fallbacks: [claude-sonnet-5-5]
# telegram:
#   owners: [123456789]
#   members: [{id: 987654321, name: Sam}]
# folders:
#   notes: {path: ~/Notes, access: rw}
# sandbox:
#   timeout: 2m
# budget:
#   daily_tokens: 2000000
# heartbeat:
#   every: 1h
#   hours: 08:00-22:00
# memory:
#   notes: [notes]
# mcp:
#   time: {command: uvx, args: [mcp-server-time]}
