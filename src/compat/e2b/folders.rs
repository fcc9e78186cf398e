//! Describing, listing, making, moving and removing paths. Each is a command, since only the sandbox knows its folders.

use axum::{Json, body::Body};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    paths,
    sandbox::{EXISTS, MISSING, Sandbox},
};
use crate::{domain::Refusal, web::Reply};

/// Makes `find` print each entry's type, size, mode, permissions, time and path from its start. No name holds a NUL.
const ENTRY: &str = r"-printf '%Y %s %m %M %Ts %P\0'";

#[derive(Deserialize)]
struct Place {
    #[serde(default)]
    path: String,
    depth: Option<u32>,
}

#[derive(Deserialize)]
struct Move {
    source: String,
    destination: String,
}

fn require_path() -> String {
    format!(r#"[ -e "$path" ] || [ -L "$path" ] || exit {MISSING}"#)
}

fn describe_path() -> String {
    format!(r#"find -H "$path" -maxdepth 0 {ENTRY}"#)
}

/// `start` is the path that `find` was given.
fn entries(start: &str, printed: &str) -> Vec<Value> {
    let entry = |line: &str| {
        let [kind, size, mode, permissions, seconds, name] = *Vec::from_iter(line.splitn(6, ' ')) else { return None };
        let path = if name.is_empty() { start.into() } else { format!("{}/{name}", start.trim_end_matches('/')) };
        Some(json!({
            "name": paths::file_name(&path), "path": path, "size": size,
            "type": if kind == "d" { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" },
            "mode": u32::from_str_radix(mode, 8).ok()?, "permissions": permissions, "owner": "user", "group": "user",
            "modifiedTime": Timestamp::from_second(seconds.parse().ok()?).ok()?,
        }))
    };
    let mut entries = Vec::from_iter(printed.split('\0').filter_map(entry));
    entries.sort_by(|a, b| a["path"].as_str().cmp(&b["path"].as_str()));
    entries
}

fn one_entry(path: &str, printed: &str) -> Reply<Json<Value>> {
    let entry = entries(path, printed).pop().ok_or_else(|| Refusal::invalid("The sandbox's `find` is not GNU's."))?;
    Ok(Json(json!({ "entry": entry })))
}

async fn path_in(sandbox: &Sandbox, body: Body) -> Result<String, Refusal> {
    paths::absolute(&sandbox.json::<Place>(body).await?.path)
}

pub async fn stat(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let path = path_in(&sandbox, body).await?;
    one_entry(&path, &sandbox.script(&path, &format!("{}\n{}", require_path(), describe_path())).await?)
}

pub async fn list(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let Place { path, depth } = sandbox.json(body).await?;
    let (path, depth) = (paths::absolute(&path)?, depth.unwrap_or(1).clamp(1, 1000));
    let script = format!(
        r#"{}
[ -d "$path" ] || {{ echo "The path '$path' is not a directory." >&2; exit 1; }}
find -H "$path" -mindepth 1 -maxdepth {depth} {ENTRY}"#,
        require_path()
    );
    Ok(Json(json!({ "entries": entries(&path, &sandbox.script(&path, &script).await?) })))
}

pub async fn make(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let path = path_in(&sandbox, body).await?;
    let script = format!("[ ! -d \"$path\" ] || exit {EXISTS}\nmkdir -p \"$path\" && {}", describe_path());
    one_entry(&path, &sandbox.script(&path, &script).await?)
}

pub async fn rename(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let Move { source, destination } = sandbox.json(body).await?;
    let (source, destination) = (paths::absolute(&source)?, paths::absolute(&destination)?);
    let script = format!(
        r#"{}
source=$path path={}
mkdir -p "${{path%/*}}/" && mv -fT "$source" "$path" && {}"#,
        require_path(),
        paths::quoted(&destination),
        describe_path()
    );
    one_entry(&destination, &sandbox.script(&source, &script).await?)
}

pub async fn remove(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    sandbox.script(&path_in(&sandbox, body).await?, r#"rm -rf "$path""#).await?;
    Ok(Json(json!({})))
}
