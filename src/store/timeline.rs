//! Runs and decisions, a page at a time.
