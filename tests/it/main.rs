//! The real binary, against a real Docker engine and loopback doubles. One test program builds fastest.

#![allow(clippy::disallowed_types, reason = "tests start programs and speak HTTP")]

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod chaos;
mod compose;
mod files;
mod gate;
mod injection;
mod installing;
mod network;
mod policy;
mod restarts;
mod sandbox;
mod secrets;
mod settings;
mod taken_back;
mod telegram;
mod terminal;
mod tools_from_code;
mod undo;
mod undo_limits;
mod upgrade;
mod web;
