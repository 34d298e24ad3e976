# What Steward may do without asking. A change applies to the next action.
# `steward policy explain ACTION TARGET` shows what would be decided, and why.

# tiers:
#   externally_visible: confirm
# rules:
#   - {action: http.get, target: api.open-meteo.com, decision: allow}
# private_hosts: ["192.168.1.20:8123"]
