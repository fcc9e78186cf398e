//! Ids that the service draws, and the rules for names that callers choose.

use std::collections::BTreeMap;

use super::{Refusal, ids::TenantId};

/// An unguessable id such as `ex_9f2c…`.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(rand::random::<[u8; 12]>()))
}

/// A bearer credential with 256 random bits, which is why a plain hash is enough to store it.
pub fn new_credential(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 32]>()))
}

/// Any one line of at most 256 bytes: the ids of conversations, turns and tool calls, and label names.
pub fn caller_id(field: &str, id: &str) -> Result<(), Refusal> {
    if id.is_empty() || id.len() > 256 || id.contains(char::is_control) {
        return Err(Refusal::invalid(format!("`{field}` must be 1 to 256 bytes long, with no control characters.")));
    }
    Ok(())
}

/// The name of a tenant, a check or a secret.
pub fn slug(field: &str, name: &str) -> Result<(), Refusal> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() > 100 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(allowed) {
        return Err(Refusal::invalid(format!(
            "`{field}` must start with a letter or digit and hold at most 100 letters, digits, `-`, `_` and `.`."
        )));
    }
    Ok(())
}

/// The name of a new tenant.
pub fn tenant(name: &str) -> Result<TenantId, Refusal> {
    slug("tenant", name).map(|()| name.into())
}

/// A name that Python code can refer to.
pub fn identifier(field: &str, name: &str) -> Result<(), Refusal> {
    const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
        finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
    let shaped = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if !shaped || name.len() > 256 || name.starts_with("__") || KEYWORDS.split(' ').any(|keyword| keyword == name) {
        let name = super::shorten::clip(name, 100);
        return Err(Refusal::invalid(format!("`{field}`: `{name}` cannot be used as a name in Python.")));
    }
    Ok(())
}

/// A path below the workspace.
pub fn file_name(name: &str) -> Result<(), Refusal> {
    let bad_step = |step: &str| matches!(step, "" | "." | "..") || step.len() > 255;
    if name.len() > 1024 || name.contains(|c: char| c.is_ascii_control() || c == '\\') || name.split('/').any(bad_step)
    {
        return Err(Refusal::invalid(
            "`name` must be a relative path with no `..`, backslash or control character, \
             and at most 255 bytes between slashes.",
        ));
    }
    Ok(())
}

pub fn environment_variables(env: &BTreeMap<String, String>) -> Result<(), Refusal> {
    if env.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() > 64 << 10 {
        return Err(Refusal::invalid("`env` holds at most 64 KiB."));
    }
    for (name, value) in env {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || value.contains('\0') {
            return Err(Refusal::invalid(format!(
                "`env`: `{}` must be a name of letters, digits and `_`, whose value has no NUL.",
                super::shorten::clip(name, 100)
            )));
        }
    }
    Ok(())
}

/// The environment variable that holds a secret. Names that give the same variable are the same secret.
pub fn secret_variable(name: &str) -> String {
    format!("SECRET_{}", name.to_ascii_uppercase().replace(['-', '.'], "_"))
}

/// The media type that a file name's extension stands for.
pub fn media_type(name: &str) -> String {
    mime_guess::from_path(name).first_or_octet_stream().to_string()
}
