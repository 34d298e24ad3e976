//! `steward backup`.
