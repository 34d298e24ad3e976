//! The real binary, against a real Docker engine and loopback doubles. One test program builds fastest.

#![allow(clippy::disallowed_types, reason = "tests start programs and speak HTTP")]

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod compose;
mod files;
mod gate;
mod restarts;
mod sandbox;
mod settings;
mod telegram;
mod terminal;
mod web;
