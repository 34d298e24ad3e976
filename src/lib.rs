//! Steward, a self-hosted personal AI agent. ARCHITECTURE.md is the map.

mod agent;
mod allocator;
mod apart;
mod app;
mod backup;
mod calendar;
mod channels;
pub mod cli;
mod config;
mod doctor;
mod folders;
pub mod gate;
mod gateway;
mod health;
mod http;
mod import;
mod logging;
mod mail;
mod memory;
mod model;
pub mod net;
mod protocol;
mod sandbox;
mod scheduler;
mod search;
mod secrets;
mod share;
mod skills;
mod specialists;
mod store;
#[path = "../sandbox-image/runner/src/stream.rs"]
pub mod stream;
mod tasks;
mod text;
pub mod tools;
mod undo;
mod voice;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one conversation must not lock the others out.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
