//! Paths as E2B's programs write them. Their home, /home/user, is the workspace.

use crate::domain::{Refusal, names};

pub const HOME: &str = "/home/user";
const WORKSPACE_NAMES: [&str; 3] = ["/home/user/", "/workspace/", "/mnt/data/"];
const MAX_BYTES: usize = 4096;

/// With no `.`, `..` or empty step. A relative path starts at home.
pub fn absolute(path: &str) -> Result<String, Refusal> {
    if path.len() > MAX_BYTES || path.contains('\0') {
        return Err(Refusal::invalid("A path holds at most 4,096 bytes, and no NUL."));
    }
    let from_home = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
    let start = if path.starts_with('/') { "" } else { HOME };
    let mut steps = Vec::new();
    for step in start.split('/').chain(from_home.split('/')) {
        match step {
            "" | "." => {}
            ".." => _ = steps.pop(),
            _ => steps.push(step),
        }
    }
    Ok(format!("/{}", steps.join("/")))
}

/// The name that the workspace has for an absolute path, if it can store one there.
pub fn in_workspace(path: &str) -> Option<&str> {
    WORKSPACE_NAMES.iter().find_map(|folder| path.strip_prefix(folder)).filter(|name| names::file_name(name).is_ok())
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// One word for the shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_as_a_shell_at_home_would_read_it() {
        for (given, path, stored) in [
            ("a.csv", "/home/user/a.csv", Some("a.csv")),
            ("~/out//./a.csv", "/home/user/out/a.csv", Some("out/a.csv")),
            ("~", "/home/user", None),
            ("~a", "/home/user/~a", Some("~a")),
            ("/workspace/out/../a", "/workspace/a", Some("a")),
            ("../../../tmp/a", "/tmp/a", None),
            ("/home/username/a", "/home/username/a", None),
            ("a\nb", "/home/user/a\nb", None),
        ] {
            assert_eq!((&*absolute(given).unwrap(), in_workspace(path)), (path, stored), "{given}");
        }
    }
}
