//! Outside Linux, every folder is always scanned.

pub enum Watch {}

impl Watch {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn add(&mut self, _: &std::path::Path, _: usize) -> bool {
        match *self {}
    }

    pub fn changed(&mut self) -> std::collections::HashSet<usize> {
        match *self {}
    }
}
