//! The two limit profiles, and the operator's changes to them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Profile {
    #[default]
    Standard,
    Heavy,
}

/// The limits of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Limits {
    /// The deadline. Time in the queue does not count.
    #[serde(serialize_with = "plain_number")]
    pub timeout_seconds: f64,
    #[serde(serialize_with = "plain_number")]
    pub min_timeout_seconds: f64,
    #[serde(serialize_with = "plain_number")]
    pub max_timeout_seconds: f64,
    pub memory_bytes: u64,
    #[serde(serialize_with = "plain_number")]
    pub cpus: f64,
    /// Processes and threads together.
    pub processes: u64,
    pub open_files: u64,
    /// Rows and variables given to a job, as JSON.
    pub rows_bytes: u64,
    /// Parquet and Arrow results, earlier results, and JSON rows beyond `rows_bytes`. They count toward memory.
    pub table_bytes: u64,
    pub staged_bytes: u64,
    /// Output files, figures and tables, each and in all.
    pub output_bytes: u64,
    /// How much is stored of each of stdout and stderr.
    pub stream_bytes: u64,
    /// How much is stored of the result, and of each table.
    pub result_bytes: u64,
    pub tables: u64,
    pub figures: u64,
    /// The number of output files.
    pub entries: u64,
    /// The size of `/workspace`. Like the next two, what it holds counts toward memory.
    pub workspace_bytes: u64,
    pub tmp_bytes: u64,
    pub shm_bytes: u64,
    pub network_connections: u64,
    /// Sent and received together.
    pub network_bytes: u64,
}

/// Writes 30 for 30.0, as the caller wrote it.
fn plain_number<S: serde::Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 { out.serialize_u64(*number as u64) } else { out.serialize_f64(*number) }
}

/// A record that is older than a limit reads as having had that limit's standard value.
impl Default for Limits {
    fn default() -> Self {
        Self::standard()
    }
}

impl Limits {
    pub fn standard() -> Self {
        Self {
            timeout_seconds: 15.0,
            min_timeout_seconds: 1.0,
            max_timeout_seconds: 30.0,
            memory_bytes: 512 * MIB,
            cpus: 1.0,
            processes: 64,
            open_files: 256,
            rows_bytes: 12 * MIB,
            table_bytes: 256 * MIB,
            staged_bytes: 64 * MIB,
            output_bytes: 32 * MIB,
            stream_bytes: 16 * MIB,
            result_bytes: 16 * MIB,
            tables: 50,
            figures: 20,
            entries: 5000,
            workspace_bytes: 160 * MIB,
            tmp_bytes: 64 * MIB,
            shm_bytes: 32 * MIB,
            network_connections: 64,
            network_bytes: 32 * MIB,
        }
    }

    pub fn heavy() -> Self {
        Self {
            timeout_seconds: 120.0,
            max_timeout_seconds: 600.0,
            memory_bytes: 2048 * MIB,
            open_files: 1024,
            rows_bytes: 48 * MIB,
            table_bytes: 1024 * MIB,
            staged_bytes: 512 * MIB,
            output_bytes: 128 * MIB,
            workspace_bytes: 800 * MIB,
            tmp_bytes: 256 * MIB,
            shm_bytes: 128 * MIB,
            network_connections: 256,
            network_bytes: 128 * MIB,
            ..Self::standard()
        }
    }

    /// These limits with the caller's timeout, clamped to the allowed range.
    pub fn with_timeout(&self, seconds: Option<f64>) -> Self {
        let seconds = seconds.unwrap_or(self.timeout_seconds);
        Self { timeout_seconds: seconds.clamp(self.min_timeout_seconds, self.max_timeout_seconds), ..self.clone() }
    }

    /// Applies a list such as `memory_bytes=1GiB,timeout_seconds=20`.
    pub fn changed(self, changes: &str) -> Result<Self, String> {
        let mut fields = serde_json::to_value(self).map_err(|error| error.to_string())?;
        for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
            let (name, value) = change.split_once('=').ok_or(format!("`{change}` is not `name=value`"))?;
            if fields.get(name.trim()).is_none() {
                let known: Vec<_> = fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                return Err(format!("`{name}` is not one of {}", known.join(", ")));
            }
            let number = parse_size(value).map(Into::into).or_else(|_| value.trim().parse::<serde_json::Number>());
            let in_range = |number: &serde_json::Number| number.as_f64().is_some_and(|n| n > 0.0 && n < 1e13);
            fields[name.trim()] =
                number.ok().filter(in_range).ok_or(format!("`{name}` needs a positive number"))?.into();
        }
        let limits: Self = serde_path_to_error::deserialize(fields).map_err(|error| error.to_string())?;
        if !(limits.min_timeout_seconds..=limits.max_timeout_seconds).contains(&limits.timeout_seconds) {
            return Err("`timeout_seconds` must lie between `min_timeout_seconds` and `max_timeout_seconds`".into());
        }
        if limits.memory_bytes < 32 * MIB || limits.processes < 4 || limits.open_files < 32 {
            return Err("Python needs at least `memory_bytes=32MiB`, `processes=4` and `open_files=32`".into());
        }
        Ok(limits)
    }

    /// A job that prints this much to one stream is ended.
    pub fn stream_kill_bytes(&self) -> u64 {
        self.stream_bytes * 8
    }
}

/// The limits of each profile, as the operator has set them.
#[derive(Clone, Debug)]
pub struct Profiles {
    pub standard: Limits,
    pub heavy: Limits,
}

impl Profiles {
    pub fn of(&self, profile: Profile) -> &Limits {
        match profile {
            Profile::Standard => &self.standard,
            Profile::Heavy => &self.heavy,
        }
    }

    /// The most rows that any job could be given, and so the most worth storing.
    pub fn max_rows_bytes(&self) -> u64 {
        self.standard.rows_bytes.max(self.heavy.rows_bytes)
    }

    pub fn max_table_bytes(&self) -> u64 {
        self.standard.table_bytes.max(self.heavy.table_bytes)
    }

    pub fn max_file_bytes(&self) -> u64 {
        self.standard.staged_bytes.max(self.heavy.staged_bytes)
    }
}

/// Reads `512`, `64KiB`, `12MiB` or `2GiB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let units = [("KiB", KIB), ("MiB", MIB), ("GiB", 1024 * MIB), ("TiB", MIB * MIB), ("", 1)];
    units
        .iter()
        .find_map(|(unit, scale)| text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(*scale))
        .ok_or(format!("`{text}` is not a size such as 512, 64KiB, 12MiB or 2GiB"))
}

/// A size for people, such as `12 MiB`.
pub fn size(bytes: u64) -> String {
    let (scale, unit) = match bytes {
        0..KIB => return format!("{bytes} bytes"),
        KIB..MIB => (KIB, "KiB"),
        _ if bytes < 1024 * MIB => (MIB, "MiB"),
        _ => (1024 * MIB, "GiB"),
    };
    format!("{} {unit}", (bytes as f64 / scale as f64 * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operator_can_change_a_figure_and_a_slip_is_named() {
        let limits = Limits::standard().changed("memory_bytes=1GiB, cpus=0.5").unwrap();
        assert_eq!((limits.memory_bytes, limits.cpus), (1 << 30, 0.5));
        for (change, named) in
            [("memory=1GiB", "memory"), ("tables=1.5", "tables"), ("timeout_seconds=99", "max_timeout")]
        {
            assert!(Limits::standard().changed(change).unwrap_err().contains(named), "{change}");
        }
    }
}
