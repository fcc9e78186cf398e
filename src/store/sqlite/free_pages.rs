//! Giving the free pages of a file back to the disk, without the spare room that `VACUUM` needs.
//!
//! The first release made files without `auto_vacuum`, which never get shorter. But SQLite never reads a leaf page of
//! its free list, so each can become a hole. The layout is in <https://sqlite.org/fileformat2.html#the_freelist>.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

pub struct FreePages {
    /// It must outlive the connections: closing it drops every lock that this process has on the file.
    file: File,
    /// How many pages were free at the last call of `punch_holes`.
    seen: AtomicU64,
}

impl FreePages {
    pub fn of(database: &Path) -> io::Result<Self> {
        Ok(Self { file: File::options().read(true).write(true).open(database)?, seen: AtomicU64::new(0) })
    }

    /// Big-endian 32-bit numbers.
    fn numbers(&self, offset: u64, count: u64) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; count as usize * 4];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.as_chunks().0.iter().map(|number| u32::from_be_bytes(*number).into()).collect())
    }

    /// Turns the pages that were freed since the last call into holes. The caller holds the write lock, and the log is
    /// empty, so the file is up to date and nothing can change it. It blocks.
    pub fn punch_holes(&self, page_bytes: u64) -> io::Result<()> {
        let header = self.numbers(32, 2)?;
        let (mut trunk, free) = (header[0], header[1]);
        // The newest trunks come first. Two more cover the pages that were reused and freed again.
        let leaves_per_trunk = page_bytes / 4 - 8;
        for _ in 0..free.saturating_sub(self.seen.swap(free, Relaxed)).div_ceil(leaves_per_trunk) + 2 {
            if trunk == 0 {
                break;
            }
            let page = self.numbers((trunk - 1) * page_bytes, page_bytes / 4)?;
            let mut leaves = page.get(2..2 + page[1] as usize).ok_or(io::ErrorKind::InvalidData)?.to_vec();
            leaves.sort_unstable();
            for run in leaves.chunk_by(|page, next| page + 1 == *next) {
                self.punch((run[0] - 1) * page_bytes, run.len() as u64 * page_bytes)?;
            }
            trunk = page[0];
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn punch(&self, offset: u64, length: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        Ok(fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn punch(&self, _offset: u64, _length: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
