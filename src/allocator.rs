//! Left alone, glibc keeps the memory of one large file or page for the life of the process.

/// Fixes the size from which a block goes back to the system when freed, which would otherwise grow.
pub fn keep_no_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and is called before any other thread exists.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 * 1024);
    }
}

pub fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it is thread-safe, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
