//! Left alone, glibc keeps the memory of one large file or page for the life of the process.

/// Fixes the size from which a block goes back to the system when freed, which would otherwise grow.
/// It lies above a download's buffers, and one heap serves all threads, since only that one can be trimmed whole.
pub fn keep_no_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and is called before any other thread exists.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 1 << 20);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 4 << 20);
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

pub fn give_back_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it is thread-safe, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
