//! `steward import`.
