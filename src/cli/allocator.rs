//! Keeps an idle service small. Left alone, glibc's allocator holds on to as much as its largest request body needed.

use std::time::Duration;

const LARGE: libc::c_int = 1 << 20;

/// Call it before any other thread starts.
#[expect(unsafe_code, reason = "the standard library has no way to tune the allocator")]
pub fn return_freed_memory() {
    // SAFETY: these take no pointers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE);
        libc::mallopt(libc::M_TRIM_THRESHOLD, LARGE);
        libc::mallopt(libc::M_ARENA_MAX, 4);
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(5));
            // SAFETY: it takes the allocator's own locks, and touches only free memory.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
