//! The stream between Steward and the runner inside a sandbox. Both ends are built from these files.

pub mod call;
mod frame;
pub mod mux;
