//! A notebook's files. The sandbox holds a copy of them, and these rows are the truth.

use std::collections::BTreeMap;

use super::{
    blobs::BlobRef,
    database::{Param, Store, Tx, document, hash, params, placeholder_rows, placeholders},
    error::StoreError,
    notebooks::NotebookKey,
    stored_execution::ExecutionKey,
    usage::Quota,
};
use crate::domain::{
    content::Content,
    hash::Sha256,
    json,
    ledger::Origin,
    part::{InputName, Part},
    record::Ending,
};

const FILES_PER_STATEMENT: usize = 32;

#[derive(Clone, Debug)]
pub struct WorkspaceFile {
    pub path: String,
    /// Named as an input. `None` for a file that has been deleted, until a cell has recorded that.
    pub blob: Option<BlobRef>,
    /// Above 0 until the change has been among some cell's inputs. A later change has a higher number.
    pub pending: i64,
    /// The change came through the API, so no sandbox has it yet.
    pub is_put: bool,
    pub origin: Option<Origin>,
    /// Its hash when a request last staged it.
    pub staged: Option<Sha256>,
}

/// Who changes files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writer {
    Api,
    /// A request's `files`, which are among its cell's inputs.
    Staging,
    /// A cell that writes them again when it is rerun.
    RepeatableCell,
    /// Any other cell, or a background process.
    Unrepeatable,
}

/// A file's path, its new content unless it is deleted, and the rows that went into that.
pub(super) type FileChange<'a> = (&'a str, Option<&'a Part>, Option<Origin>);

/// What a job did to the workspace, each path once.
pub(super) fn changes_of(ending: &Ending, origin: impl Fn(&str) -> Option<Origin>) -> Vec<FileChange<'_>> {
    let removed = ending.removed().iter().map(|path| (path.as_str(), None));
    let written = ending.parts().iter().filter_map(|content| Some((content.part.file_path()?, Some(&content.part))));
    let by_path: BTreeMap<_, _> = removed.chain(written).collect();
    by_path.into_iter().map(|(path, part)| (path, part, part.and_then(|_| origin(path)))).collect()
}

impl Store {
    /// By path.
    pub async fn workspace(&self, key: &NotebookKey) -> Result<Vec<WorkspaceFile>, StoreError> {
        self.workspace_where(key, "notebook = $1", params![key.seq]).await
    }

    pub async fn pending_files(&self, key: &NotebookKey) -> Result<Vec<WorkspaceFile>, StoreError> {
        self.workspace_where(key, "notebook = $1 AND pending > 0", params![key.seq]).await
    }

    pub async fn workspace_file(&self, key: &NotebookKey, path: &str) -> Result<BlobRef, StoreError> {
        let found = self.workspace_where(key, "notebook = $1 AND path = $2", params![key.seq, path]).await?.pop();
        found.and_then(|file| file.blob).ok_or_else(|| StoreError::not_found("file", path))
    }

    async fn workspace_where(
        &self,
        key: &NotebookKey,
        condition: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<WorkspaceFile>, StoreError> {
        type Columns = (String, Option<String>, i64, i64, i64, Option<String>, Option<String>);
        let sql =
            format!("SELECT path, sha256, size, pending, is_put, origin, staged FROM notebook_files WHERE {condition}");
        let mut rows: Vec<Columns> = self.all(&sql, params).await?;
        // Sorted here, since the two databases collate differently.
        rows.sort();
        let file = |(path, sha256, size, pending, is_put, origin, staged): Columns| {
            let part = |sha256| Part { name: InputName::File(path.clone()).into(), sha256, bytes: size as u64 };
            let blob =
                sha256.as_deref().map(hash).transpose()?.map(|hash| BlobRef { scope: key.scope, part: part(hash) });
            let (origin, staged) =
                (origin.as_deref().map(document).transpose()?, staged.as_deref().map(hash).transpose()?);
            Ok(WorkspaceFile { path, blob, pending, is_put: is_put != 0, origin, staged })
        };
        rows.into_iter().map(file).collect()
    }

    /// Writes a file, or with no `content` deletes it. The next cell finds that done, and has it among its inputs.
    pub async fn put_workspace_file(
        &self,
        key: &NotebookKey,
        path: &str,
        content: Option<&Content>,
    ) -> Result<(), StoreError> {
        let quota = if content.is_some() { Quota::Enforced } else { Quota::Waived };
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, content.as_slice(), &[], quota).await?;
        tx.lock(key.scope).await?;
        tx.change_files(key, Writer::Api, &[(path, content.map(|content| &content.part), None)]).await?;
        let added = tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, added, quota).await
    }

    /// As `put_workspace_file`, for many files at once whose bytes another notebook of the same scope has.
    pub async fn put_stored_files(
        &self,
        key: &NotebookKey,
        written: &[&Part],
        removed: &[&str],
    ) -> Result<(), StoreError> {
        let writes = written.iter().filter_map(|part| Some((part.file_path()?, Some(*part), None)));
        let changes = Vec::from_iter(removed.iter().map(|path| (*path, None, None)).chain(writes));
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, &[], written, Quota::Enforced).await?;
        tx.lock(key.scope).await?;
        tx.change_files(key, Writer::Api, &changes).await?;
        let added = tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, added, Quota::Enforced).await
    }

    /// Stores what background processes have written and removed, and notes that the sandbox has been given the changes
    /// up to the number `delivered`. All of them stay pending.
    pub async fn sync_workspace(
        &self,
        key: &NotebookKey,
        (ending, unsaved, origin): (&Ending, &[String], Option<Origin>),
        delivered: i64,
    ) -> Result<(), StoreError> {
        let written = Vec::from_iter(ending.parts().iter().filter(|content| content.part.file_path().is_some()));
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, &written, &[], Quota::Waived).await?;
        tx.lock(key.scope).await?;
        let sql = "UPDATE notebook_files SET is_put = 0 WHERE notebook = $1 AND pending > 0 AND pending <= $2";
        tx.execute(sql, params![key.seq, delivered]).await?;
        tx.change_files(key, Writer::Unrepeatable, &changes_of(ending, |_| origin.clone())).await?;
        tx.drop_outgrown(key, unsaved).await?;
        let added = tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, added, Quota::Waived).await
    }
}

impl Tx {
    pub(super) async fn change_files(
        &mut self,
        key: &NotebookKey,
        writer: Writer,
        changes: &[FileChange<'_>],
    ) -> Result<(), StoreError> {
        if changes.is_empty() {
            return Ok(());
        }
        let sql = "UPDATE notebooks SET file_changes = file_changes + 1 WHERE seq = $1 AND is_ended = 0 RETURNING file_changes";
        let Some((count,)) = self.all::<(i64,)>(sql, params![key.seq]).await?.pop() else {
            return if writer == Writer::Api { Err(StoreError::Erased) } else { Ok(()) };
        };
        let pending = if matches!(writer, Writer::Api | Writer::Unrepeatable) { count } else { 0 };
        for changes in changes.chunks(FILES_PER_STATEMENT) {
            let paths = changes.iter().map(|(path, ..)| Param::from(*path));
            let chosen = format!("notebook = $1 AND path IN ({})", placeholders(2, changes.len()));
            self.release("notebook_files", &chosen, &Vec::from_iter([key.seq.into()].into_iter().chain(paths))).await?;

            let mut values: Vec<Param<'_>> = Vec::new();
            for (path, part, origin) in changes {
                let sha256 = part.map(|part| part.sha256);
                values.extend([key.seq.into(), (&key.tenant).into(), (*path).into(), sha256.into()]);
                values.extend([
                    part.map_or(0, |part| part.bytes).into(),
                    pending.into(),
                    (writer == Writer::Api).into(),
                ]);
                values.push(origin.as_ref().map(json::to_string).into());
                values.push(sha256.filter(|_| writer == Writer::Staging).into());
            }
            // What was put while a cell ran counts as put after it.
            let sql = format!(
                "INSERT INTO notebook_files AS f (notebook, tenant, path, sha256, size, pending, is_put, origin, staged) \
                 VALUES {} ON CONFLICT (notebook, path) DO UPDATE SET sha256 = excluded.sha256, size = excluded.size, \
                 pending = excluded.pending, is_put = excluded.is_put, origin = excluded.origin, \
                 staged = coalesce(excluded.staged, f.staged) WHERE excluded.is_put = 1 OR f.is_put = 0",
                placeholder_rows(9, values.len())
            );
            self.execute(&sql, &values).await?;
        }
        if pending == 0 && changes.iter().any(|(_, part, _)| part.is_none()) {
            self.drop_recorded_deletions(key).await?;
        }
        Ok(())
    }

    /// Deletes the stored versions of files that the sandbox now has in a form that cannot be stored.
    pub(super) async fn drop_outgrown(&mut self, key: &NotebookKey, unsaved: &[String]) -> Result<(), StoreError> {
        for paths in unsaved.chunks(FILES_PER_STATEMENT) {
            let sql = format!(
                "SELECT path FROM notebook_files WHERE notebook = $1 AND sha256 IS NOT NULL AND path IN ({})",
                placeholders(2, paths.len())
            );
            let values = Vec::from_iter([key.seq.into()].into_iter().chain(paths.iter().map(Param::from)));
            self.delete_paths(key, Writer::Unrepeatable, (&sql, &values)).await?;
        }
        Ok(())
    }

    /// For an execution that is being erased: if it is a cell, what it made must not live on in its notebook.
    pub(super) async fn withdraw_cell(&mut self, execution: &ExecutionKey) -> Result<(), StoreError> {
        let sql = "SELECT notebook, number FROM cells WHERE execution = $1 AND is_started = 1";
        let Some((seq, number)) = self.all::<(i64, i64)>(sql, params![execution.seq]).await?.pop() else {
            return Ok(());
        };
        let sql = "UPDATE notebooks SET resets = resets + 1 WHERE seq = $1 AND first_cell <= $2";
        self.execute(sql, params![seq, number]).await?;
        let sql = "SELECT path FROM notebook_files f JOIN parts p ON p.name = 'files/' || f.path AND p.sha256 = f.sha256 \
                   WHERE f.notebook = $1 AND p.execution = $2 AND p.side = 'output'";
        let notebook = NotebookKey { seq, scope: execution.scope, tenant: execution.tenant.clone() };
        self.delete_paths(&notebook, Writer::Api, (sql, params![seq, execution.seq])).await
    }

    /// Deletes the files whose paths a query returns.
    async fn delete_paths(
        &mut self,
        key: &NotebookKey,
        writer: Writer,
        (sql, values): (&str, &[Param<'_>]),
    ) -> Result<(), StoreError> {
        let paths: Vec<(String,)> = self.all(sql, values).await?;
        self.change_files(key, writer, &Vec::from_iter(paths.iter().map(|(path,)| (path.as_str(), None, None)))).await
    }

    /// Notes that the changes up to the number `last` are among a cell's inputs.
    pub(super) async fn settle_files(&mut self, key: &NotebookKey, last: i64) -> Result<(), StoreError> {
        let sql =
            "UPDATE notebook_files SET pending = 0, is_put = 0 WHERE notebook = $1 AND pending > 0 AND pending <= $2";
        self.execute(sql, params![key.seq, last]).await?;
        self.drop_recorded_deletions(key).await
    }

    async fn drop_recorded_deletions(&mut self, key: &NotebookKey) -> Result<(), StoreError> {
        let sql = "DELETE FROM notebook_files WHERE notebook = $1 AND sha256 IS NULL AND pending = 0";
        self.execute(sql, params![key.seq]).await.map(drop)
    }
}
