//! The real binary, against a real Docker engine and loopback doubles. One test program builds fastest.

#![allow(clippy::disallowed_types, reason = "tests start programs and speak HTTP")]

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod api;
mod attachments;
mod backup;
mod browser;
mod budgets;
mod calendar;
mod catalog;
mod chaos;
mod compaction;
mod compose;
mod console;
mod console_pages;
mod doctor;
mod files;
mod formatting;
mod gate;
mod guests;
mod heartbeat;
mod hooks;
mod import;
mod injection;
mod installing;
mod mail;
mod mcp_http;
mod mcp_stdio;
mod memory;
mod memory_history;
mod models;
mod network;
mod packaging;
mod plugins;
mod policy;
mod recovery;
mod reflection;
mod restarts;
mod sandbox;
mod scripts;
mod search;
mod secrets;
mod settings;
mod share;
mod skills;
mod specialists;
mod streaming;
mod taken_back;
mod task_grants;
mod tasks;
mod telegram;
mod terminal;
mod tools_from_code;
mod undo;
mod undo_limits;
mod upgrade;
mod voice;
mod web;
mod web_search;
