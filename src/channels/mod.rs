//! The places where the owner talks to Steward. Each turns its input into requests and shows events.

pub mod telegram;
pub mod terminal;
