//! The disk under a SQLite file: whether it has room, and the reserve that lets erasure work when it has none.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

/// Enough to move a full log into the database, and then for one step of an erasure.
const RESERVE_BYTES: u64 = 8 << 20;
const RESERVE_PIECE: u64 = 256 << 10;
/// What an ordinary transaction may need.
pub const WRITE_MARGIN: u64 = 512 << 10;
pub const ERASURE_MARGIN: u64 = RESERVE_BYTES / 2;

pub struct Disk {
    database: PathBuf,
    log: PathBuf,
    /// A file that only takes up room.
    reserve: PathBuf,
}

fn length(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |file| file.len())
}

impl Disk {
    pub fn under(database: &Path) -> Self {
        let beside = |suffix| {
            let mut name = fs::canonicalize(database).unwrap_or(database.into()).into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        };
        Self { database: database.into(), log: beside("-wal"), reserve: beside("-reserve") }
    }

    pub fn database(&self) -> &Path {
        &self.database
    }

    pub fn is_log_empty(&self) -> bool {
        length(&self.log) == 0
    }

    /// Whether `bytes` fit, after the database has grown by all that is in its log. A disk that cannot be measured has
    /// room until a write fails.
    pub fn has_room(&self, bytes: u64) -> bool {
        let free = statvfs(&self.database).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        free.map_or(true, |free| free >= length(&self.log) + bytes)
    }

    pub fn release_reserve(&self) {
        let _ = fs::remove_file(&self.reserve);
    }

    pub fn is_reserve_whole(&self) -> bool {
        length(&self.reserve) >= RESERVE_BYTES
    }

    pub fn is_reserve_mostly_whole(&self) -> bool {
        length(&self.reserve) >= RESERVE_BYTES / 4 * 3
    }

    /// Takes as much of the reserve as there is room for.
    pub fn refill_reserve(&self) {
        if self.is_reserve_whole() {
            return;
        }
        let Ok(file) = File::options().create(true).append(true).mode(0o600).open(&self.reserve) else { return };
        let mut pieces = (length(&self.reserve)..RESERVE_BYTES).step_by(RESERVE_PIECE as usize);
        let _ = pieces.try_for_each(|start| fallocate(&file, FallocateFlags::empty(), start, RESERVE_PIECE));
    }
}
