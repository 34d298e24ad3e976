//! Brings over the home of a Hermes or an OpenClaw.
