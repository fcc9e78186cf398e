//! A notebook's files, read and written through the store. That needs no sandbox, and works on any replica.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    domain::{
        Refusal,
        access::Principal,
        hash::Sha256,
        ids::NotebookId,
        limits::{Limits, Profiles},
        names::{self, media_type},
        notebook::require_room,
        part::{InputName, Part},
    },
    service::{
        execution::FileSync,
        files::{Download, Upload},
    },
    store::{Notebook, Store},
};

#[derive(Debug, Serialize, ToSchema)]
pub struct WorkspaceEntry {
    /// Relative to `/workspace`.
    pub path: String,
    pub bytes: u64,
    pub sha256: Sha256,
}

impl From<&Part> for WorkspaceEntry {
    fn from(part: &Part) -> Self {
        Self { path: part.file_path().unwrap_or_default().into(), bytes: part.bytes, sha256: part.sha256 }
    }
}

pub(super) type PartsByPath = BTreeMap<String, Part>;

pub struct Workspaces {
    pub(in crate::service) store: Store,
    pub(in crate::service) file_sync: Arc<FileSync>,
    pub(in crate::service) limits: Profiles,
}

impl Workspaces {
    /// By path.
    pub async fn list(&self, caller: &Principal, id: &NotebookId) -> Result<Vec<WorkspaceEntry>, Refusal> {
        self.synced(caller, id).await?;
        self.stored(caller, id).await
    }

    /// As `list`, without asking the sandbox what its background processes have written.
    pub async fn stored(&self, caller: &Principal, id: &NotebookId) -> Result<Vec<WorkspaceEntry>, Refusal> {
        let files = self.store.workspace(&self.store.notebook(caller, id).await?.key).await?;
        Ok(files.iter().filter_map(|file| Some((&file.blob.as_ref()?.part).into())).collect())
    }

    pub async fn download(&self, caller: &Principal, id: &NotebookId, path: &str) -> Result<Download, Refusal> {
        require_path(path)?;
        let blob = self.store.workspace_file(&self.synced(caller, id).await?.key, path).await?;
        Ok(Download { name: path.into(), media_type: media_type(path), blob, store: self.store.clone() })
    }

    /// Refuses, before its bytes are read, a file that `put` would refuse for its place.
    pub async fn check_put(&self, caller: &Principal, id: &NotebookId, path: &str) -> Result<(), Refusal> {
        require_path(path)?;
        if path.split('/').next() == Some(&InputName::InlineRows.to_string()) {
            return Err(Refusal::invalid(
                "/workspace/data.json holds the query's rows. Put that file under another name.",
            ));
        }
        self.store.notebook(caller, id).await?;
        Ok(())
    }

    pub async fn put(&self, caller: &Principal, id: &NotebookId, upload: Upload) -> Result<WorkspaceEntry, Refusal> {
        self.check_put(caller, id, upload.name()).await?;
        self.put_under_any_name(caller, id, upload).await
    }

    /// As `put`, for programs that know nothing of rows and may have a `data.json` of their own.
    pub async fn put_under_any_name(
        &self,
        caller: &Principal,
        id: &NotebookId,
        upload: Upload,
    ) -> Result<WorkspaceEntry, Refusal> {
        let content = upload.into_content();
        let path = content.part.name.clone();
        let (notebook, content) =
            (self.store.notebook(caller, id).await?, content.renamed(&InputName::File(path.clone()).to_string()));
        let files = self.store.workspace(&notebook.key).await?;
        let held = files.iter().filter_map(|file| Some(&file.blob.as_ref()?.part));
        require_room(held, &[&content.part], self.limits_of(&notebook).await?)?;
        self.store.put_workspace_file(&notebook.key, &path, Some(&content)).await?;
        self.file_sync.sync(&notebook).await?;
        Ok((&content.part).into())
    }

    /// Cells that were given the file, or wrote it, keep its bytes.
    pub async fn delete(&self, caller: &Principal, id: &NotebookId, path: &str) -> Result<(), Refusal> {
        require_path(path)?;
        let notebook = self.synced(caller, id).await?;
        self.store.workspace_file(&notebook.key, path).await?;
        self.store.put_workspace_file(&notebook.key, path, None).await?;
        self.file_sync.sync(&notebook).await?;
        Ok(self.store.finish_erasing(&caller.tenant).await?)
    }

    /// Does to the files of `to` whatever makes those of `from` differ from `before`, or else from those of `to`. Returns
    /// the files of `from`. Both must be in one conversation.
    pub(super) async fn copy_changes(
        &self,
        caller: &Principal,
        (from, to): (&NotebookId, &NotebookId),
        before: Option<&PartsByPath>,
    ) -> Result<PartsByPath, Refusal> {
        let (from, to) = (self.synced(caller, from).await?, self.synced(caller, to).await?);
        let (files, held) = (self.parts(&from).await?, self.parts(&to).await?);
        let before = before.unwrap_or(&held);
        let is_removed = |path: &str| before.contains_key(path) && !files.contains_key(path);
        let removed = Vec::from_iter(held.keys().map(String::as_str).filter(|path| is_removed(path)));
        let changed = files.iter().filter(|(path, part)| before.get(*path) != Some(part));
        let written = Vec::from_iter(changed.map(|(_, part)| part));
        if !written.is_empty() || !removed.is_empty() {
            let kept = held.iter().filter(|(path, _)| !is_removed(path)).map(|(_, part)| part);
            require_room(kept, &written, self.limits_of(&to).await?)?;
            self.store.put_stored_files(&to.key, &written, &removed).await?;
            self.file_sync.sync(&to).await?;
        }
        Ok(files)
    }

    async fn parts(&self, notebook: &Notebook) -> Result<PartsByPath, Refusal> {
        let files = self.store.workspace(&notebook.key).await?;
        Ok(files.into_iter().filter_map(|file| Some((file.path, file.blob?.part))).collect())
    }

    async fn limits_of(&self, notebook: &Notebook) -> Result<&Limits, Refusal> {
        let conversation = match &notebook.conversation_id {
            Some(id) => self.store.conversation(&notebook.key.tenant, id).await?,
            None => None,
        };
        let profile = notebook.settings.profile.or(conversation.and_then(|found| found.defaults.profile));
        Ok(self.limits.of(profile.or(notebook.carried.profile).unwrap_or_default()))
    }

    /// The notebook, once the store has what its background processes have written.
    async fn synced(&self, caller: &Principal, id: &NotebookId) -> Result<Notebook, Refusal> {
        let notebook = self.store.notebook(caller, id).await?;
        self.file_sync.sync(&notebook).await?;
        Ok(notebook)
    }
}

fn require_path(path: &str) -> Result<(), Refusal> {
    names::file_name(path).map_err(|refusal| Refusal::invalid(refusal.detail.replace("`name`", "The path")))
}
