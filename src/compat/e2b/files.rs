//! Reading and writing whole files. Those in the workspace need no sandbox. Any other passes through the workspace and is
//! moved by a command, so that its bytes are hashed like the rest.

use std::io::Write;

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::Query,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use flate2::write::GzDecoder;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    paths,
    sandbox::{MISSING, Sandbox},
};
use crate::{
    compat::shared::unsupported,
    domain::{Code, Refusal, names::new_id, refusal::unless_gone},
    service::{Download, Upload},
    web::{self, Reply},
};

/// How the name of a file that is passing through begins.
const IN_TRANSIT: &str = ".transfer";

#[derive(Deserialize)]
pub struct Target {
    path: Option<String>,
}

impl Target {
    fn absolute(&self) -> Result<String, Refusal> {
        paths::absolute(self.path.as_deref().ok_or_else(|| Refusal::invalid("`path` is required."))?)
    }
}

pub async fn read(sandbox: Sandbox, Query(target): Query<Target>) -> Reply<Response> {
    let (path, Sandbox { shared, lease }) = (target.absolute()?, &sandbox);
    let stored = match paths::in_workspace(&path) {
        Some(name) => unless_gone(shared.service.workspaces.download(&lease.holder, &lease.notebook, name).await)?,
        None => None,
    };
    let file = match stored {
        Some(file) => file,
        None => copy_out(&sandbox, &path).await?,
    };
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, file.bytes().to_string()),
    ];
    Ok((headers, Body::from_stream(file.read(0..file.bytes()))).into_response())
}

/// The copy's bytes stay with the command's record, so they can be read after it has been deleted.
async fn copy_out(sandbox: &Sandbox, path: &str) -> Result<Download, Refusal> {
    let (Sandbox { shared, lease }, copy) = (sandbox, new_id(IN_TRANSIT));
    let script = format!(
        r#"[ -e "$path" ] || exit {MISSING}
[ -f "$path" ] || {{ echo "The path '$path' is not a file." >&2; exit 1; }}
cp -- "$path" {copy} || {{ rm -f {copy}; exit 1; }}"#
    );
    sandbox.script(path, &script).await?;
    let workspaces = &shared.service.workspaces;
    let Some(file) = unless_gone(workspaces.download(&lease.holder, &lease.notebook, &copy).await)? else {
        sandbox.script(&copy, r#"rm -f "$path""#).await?;
        return Err(Code::TooLarge.refuse("The file is over the limit on what is stored (`output_bytes`)."));
    };
    workspaces.delete(&lease.holder, &lease.notebook, &copy).await?;
    Ok(file)
}

pub async fn write(
    sandbox: Sandbox,
    Query(target): Query<Target>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Vec<Value>>> {
    let (bodies, files) = (&sandbox.shared.bodies, &sandbox.shared.service.files);
    let _charge = bodies.admit_upload(&sandbox.lease.holder, body.size_hint()).await?;
    let boundary = multer::parse_boundary(web::text(&headers, header::CONTENT_TYPE).unwrap_or_default()).ok();
    let mut written = Vec::new();
    match (boundary, web::text(&headers, header::CONTENT_ENCODING)) {
        (Some(boundary), None) => {
            let mut form = bodies.form(body, boundary);
            while let Some(field) = form.next_field().await? {
                let path = Target { path: target.path.clone().or(field.file_name().map(String::from)) }.absolute()?;
                let mut upload = files.begin_upload(&name_for(&path))?;
                form.fill(&mut upload, field).await?;
                written.push(place(&sandbox, &path, upload).await?);
            }
        }
        (None, encoding @ (None | Some("gzip"))) => {
            let path = target.absolute()?;
            let upload = match encoding {
                Some(_) => unzip(&sandbox, files.begin_upload(&name_for(&path))?, body).await?,
                None => bodies.upload(&name_for(&path), body).await?,
            };
            written.push(place(&sandbox, &path, upload).await?);
        }
        _ => return Err(unsupported("this Content-Encoding").into()),
    }
    Ok(Json(written))
}

fn name_for(path: &str) -> String {
    paths::in_workspace(path).map_or_else(|| new_id(IN_TRANSIT), String::from)
}

async fn place(sandbox: &Sandbox, path: &str, upload: Upload) -> Result<Value, Refusal> {
    let (workspaces, lease) = (&sandbox.shared.service.workspaces, &sandbox.lease);
    let name = workspaces.put_under_any_name(&lease.holder, &lease.notebook, upload).await?.path;
    if paths::in_workspace(path).is_none() {
        let script = format!(r#"mkdir -p -- "${{path%/*}}/" && mv -fT {name} "$path""#);
        if let Err(refusal) = sandbox.script(path, &script).await {
            let _ = workspaces.delete(&lease.holder, &lease.notebook, &name).await;
            return Err(refusal.with_remedy("Only /home/user, /workspace and /tmp can be written to."));
        }
    }
    Ok(json!({ "name": paths::file_name(path), "type": "file", "path": path }))
}

/// One `write` unpacks a bounded piece, so a small body cannot fill memory.
async fn unzip(sandbox: &Sandbox, mut upload: Upload, body: Body) -> Result<Upload, Refusal> {
    let broken = |error| Refusal::malformed(format!("The body is not whole gzip: {error}."));
    let (mut pieces, mut decoder) =
        (std::pin::pin!(web::paced(body, sandbox.shared.bodies.timeout)), GzDecoder::new(Vec::new()));
    while let Some(mut piece) = pieces.try_next().await? {
        while !piece.is_empty() {
            match decoder.write(&piece).map_err(broken)? {
                0 => return Err(Refusal::malformed("The body goes on after its gzip stream.")),
                taken => piece = piece.slice(taken..),
            }
            upload.write(&std::mem::take(decoder.get_mut()))?;
            tokio::task::yield_now().await;
        }
    }
    upload.write(&decoder.finish().map_err(broken)?)?;
    Ok(upload)
}
