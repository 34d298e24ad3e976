//! The places where the owner talks to Steward. Each turns its input into requests and shows events.

pub mod api;
pub mod telegram;
pub mod terminal;
pub mod web;
