//! Which files a request stages in its job's workspace.

use super::{parent::Parent, place::Place, rows::bytes_of};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        limits::{self, Limits},
        notebook::require_room,
        part::InputName,
    },
    store::{Input, Store},
};

/// All that bears on one request's files.
pub struct Staging<'a> {
    pub store: &'a Store,
    pub caller: &'a Principal,
    /// The files of the conversation's defaults, which the application may have taken from anywhere in its tenant.
    pub granted: &'a [String],
    pub parent: Option<&'a Parent>,
    pub place: &'a Place<'a>,
    pub limits: &'a Limits,
}

impl Staging<'_> {
    /// In a notebook, files that come `from_defaults` are staged once, so that a cell's changes to them last.
    pub async fn files(&self, ids: Option<Vec<String>>, from_defaults: bool) -> Result<Vec<Input>, Refusal> {
        let inherited = |parent: &Parent| parent.inherit(|name| matches!(name, InputName::File(_)));
        // A cell that has started was given the workspace's files too. Only a sandbox of its own needs those again.
        let is_started = |parent: &&Parent| parent.record.notebook.as_ref().is_some_and(|cell| cell.state.is_some());
        let mut files = match (ids, self.parent.filter(|parent| !is_started(parent))) {
            (None, Some(parent)) => inherited(parent),
            (ids, _) => self.by_id(&ids.unwrap_or_default()).await?,
        };
        require_stageable(&files, self.limits)?;
        match self.place {
            Place::In(notebook) if !files.is_empty() => {
                let workspace = self.store.workspace(&notebook.key).await?;
                let is_known = |Input { part, .. }: &Input| {
                    workspace
                        .iter()
                        .any(|file| part.file_path() == Some(&file.path) && file.staged == Some(part.sha256))
                };
                files.retain(|file| !(from_defaults && is_known(file)));
                let held = workspace.iter().filter_map(|file| Some(&file.blob.as_ref()?.part));
                require_room(held, &Vec::from_iter(files.iter().map(|file| &file.part)), self.limits)?;
            }
            Place::Aside(parent, _) => {
                let mut others = inherited(parent);
                others.retain(|old| files.iter().all(|new| new.part.name != old.part.name));
                files.extend(others);
            }
            _ => {}
        }
        Ok(files)
    }

    async fn by_id(&self, ids: &[String]) -> Result<Vec<Input>, Refusal> {
        let tenant = self.caller.whole_tenant();
        let mut inputs = Vec::new();
        for id in ids.iter().collect::<indexmap::IndexSet<_>>() {
            let file = self.store.file(if self.granted.contains(id) { &tenant } else { self.caller }, id).await?;
            inputs.push(file.blob(InputName::File(file.name.clone()).into()).into());
        }
        Ok(inputs)
    }
}

fn require_stageable(files: &[Input], limits: &Limits) -> Result<(), Refusal> {
    if bytes_of(files) > limits.staged_bytes {
        return Err(Code::TooLarge
            .refuse(format!(
                "The files take {}, over this profile's limit of {} (`staged_bytes`).",
                limits::size(bytes_of(files)),
                limits::size(limits.staged_bytes)
            ))
            .with_remedy("Stage fewer, or use the `heavy` profile."));
    }
    let within = |inner: &str, outer: &str| std::path::Path::new(inner).starts_with(outer);
    let mut names: Vec<String> = Vec::new();
    for input in files {
        let Some(InputName::File(name)) = input.part.input_name() else { continue };
        if let Some(other) = names.iter().find(|other| within(other, &name) || within(&name, other)) {
            return Err(Refusal::invalid(format!(
                "`files`: `{other}` and `{name}` would take the same place in /workspace."
            )));
        }
        names.push(name);
    }
    if names.iter().any(|name| within(name, &InputName::InlineRows.to_string())) {
        return Err(Refusal::invalid(
            "`files`: /workspace/data.json holds the query's rows. Upload that file under another name.",
        ));
    }
    Ok(())
}
