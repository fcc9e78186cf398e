//! Replication packages: a zip, written as it is sent, from which anyone can check and rerun executions with no
//! service.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{self, Write},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;
use zip::{
    ZipWriter,
    write::{SimpleFileOptions, StreamWriter},
};

use super::{
    compare,
    package::{ANSWERS, SUMS},
    stored::verified_parts,
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        hash::{Hasher, Sha256},
        ids::{ConversationId, ExecutionId, NotebookId, ScopeId},
        json,
        manifest::Manifest,
        part,
        receipt::{ANSWER_FILE, ANSWER_TEXT_FILE, RECEIPT_FILE},
        record::Record,
    },
    sandbox::{guest, protocol::Run},
    service::{execution::runner, records::Records},
    store::{ExecutionFilter, Paging, Store},
    tasks::Tasks,
};

/// A part of this size is left out if an earlier execution in the package has the same bytes. Smaller ones are repeated,
/// which costs little and keeps each execution's folder whole.
const SHARED_FROM: u64 = 16 << 10;
const MAX_EXECUTIONS: usize = 10_000;

const RUNNER: [(&str, &str); 9] = [
    ("README.md", include_str!("../../replication/README.md")),
    ("run.py", include_str!("../../replication/run.py")),
    ("runner/driver.py", include_str!("../../replication/driver.py")),
    ("runner/cells.py", include_str!("../../replication/cells.py")),
    ("runner/consistency.py", include_str!("../../replication/consistency.py")),
    ("runner/model_text.py", include_str!("../../replication/model_text.py")),
    ("runner/compare.py", compare::COMPARE),
    ("runner/guest/bootstrap.py", guest::BOOTSTRAP),
    ("runner/guest/environment.env", guest::ENVIRONMENT),
];

type Zip = BoxStream<'static, Result<Bytes, Refusal>>;

/// What the zip writer has produced and the client has not yet been sent.
#[derive(Clone, Default)]
struct Pending(Arc<Mutex<Vec<u8>>>);

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Archive {
    zip: ZipWriter<StreamWriter<Pending>>,
    pending: Pending,
    client: mpsc::Sender<Result<Bytes, Refusal>>,
    sums: String,
    /// Where the large parts of the executions so far are.
    large_parts: HashMap<Sha256, String>,
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    Code::InternalError.refuse(format!("The package could not be written: {error}."))
}

impl Archive {
    async fn add(&mut self, name: &str, mut pieces: Zip) -> Result<(), Refusal> {
        let options = SimpleFileOptions::default().compression_level(Some(3)).unix_permissions(0o644);
        self.zip.start_file(name, options).map_err(failed)?;
        let mut hasher = Hasher::default();
        while let Some(piece) = pieces.try_next().await? {
            hasher.update(&piece);
            self.zip.write_all(&piece).map_err(failed)?;
            let written = std::mem::take(&mut *self.pending.0.lock());
            self.client.send(Ok(written.into())).await.map_err(failed)?;
        }
        self.sums += &format!("{}  {name}\n", hasher.finish());
        Ok(())
    }

    async fn add_bytes(&mut self, name: &str, bytes: impl Into<Bytes>) -> Result<(), Refusal> {
        self.add(name, futures_util::stream::iter([Ok(bytes.into())]).boxed()).await
    }

    async fn finish(mut self) -> Result<(), Refusal> {
        self.add_bytes(SUMS, self.sums.clone()).await?;
        self.zip.finish().map_err(failed)?;
        let rest = std::mem::take(&mut *self.pending.0.lock());
        self.client.send(Ok(rest.into())).await.map_err(failed)
    }
}

/// What a conversation's package holds beside its executions.
struct WholeConversation {
    scope: ScopeId,
    /// Its turns, which a token may not read.
    view: Option<String>,
}

/// Writes replication packages.
pub struct Exports {
    pub(in crate::service) store: Store,
    pub(in crate::service) records: Arc<Records>,
    pub(in crate::service) tasks: Tasks,
}

impl Exports {
    pub async fn of_execution(self: &Arc<Self>, caller: &Principal, id: &ExecutionId) -> Result<Zip, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if !execution.status.is_final() {
            return Err(Code::Conflict.refuse(format!("`{id}` has not finished.")));
        }
        // A cell cannot be rerun without those that it builds on.
        let mut ids = Vec::new();
        if let Some(cell) = execution.record()?.notebook.as_ref().filter(|cell| cell.state.is_some()) {
            let notebook = self.store.notebook_of_record(execution.key.scope, &cell.id).await?;
            ids = self.store.cell_ids(&notebook, cell.first_cell, cell.cell - 1).await?;
        }
        ids.push(id.clone());
        self.package(caller, ids, None).await
    }

    /// Holds the cells that have finished, in order.
    pub async fn of_notebook(self: &Arc<Self>, caller: &Principal, id: &NotebookId) -> Result<Zip, Refusal> {
        let notebook = self.store.notebook(caller, id).await?;
        self.package(caller, self.store.cell_ids(&notebook.key, 1, notebook.cells).await?, None).await
    }

    /// Holds the executions that have finished, oldest first, and the answers.
    pub async fn of_conversation(self: &Arc<Self>, caller: &Principal, id: &ConversationId) -> Result<Zip, Refusal> {
        caller.conversation(Some(id))?;
        let view = self.store.conversation_view(&caller.tenant, id).await?;
        let filter = ExecutionFilter { conversation: Some(id.clone()), ..ExecutionFilter::default() };
        let mut ids = self.records.ids(caller, &filter, MAX_EXECUTIONS + 1).await?;
        if ids.len() > MAX_EXECUTIONS {
            return Err(Code::TooLarge
                .refuse(format!("A package holds at most {MAX_EXECUTIONS} executions. Export them one by one.")));
        }
        ids.reverse();
        let found = self.store.conversation(&caller.tenant, id).await?.filter(|found| caller.sees(found.scope));
        let scope = found.ok_or_else(|| Refusal::not_found("conversation", id))?.scope;
        let view = (!caller.is_token()).then(|| json::to_string(&view));
        self.package(caller, ids, Some(WholeConversation { scope, view })).await
    }

    async fn package(
        self: &Arc<Self>,
        caller: &Principal,
        candidates: Vec<ExecutionId>,
        conversation: Option<WholeConversation>,
    ) -> Result<Zip, Refusal> {
        // Damage is looked for first, while it can still be reported with a status.
        let (mut ids, mut verified) = (Vec::new(), HashSet::new());
        for id in candidates {
            let execution = self.store.execution(caller, &id).await?;
            if execution.status.is_final() {
                verified_parts(&self.store, &execution, &execution.record()?, &mut verified).await?;
                ids.push(id);
            }
        }
        let (exports, caller, (client, mut pieces), pending) =
            (self.clone(), caller.clone(), mpsc::channel(4), Pending::default());
        let mut archive = Archive {
            zip: ZipWriter::new_stream(pending.clone()),
            pending,
            client: client.clone(),
            sums: String::new(),
            large_parts: HashMap::new(),
        };
        let write = async move {
            for (name, source) in RUNNER {
                archive.add_bytes(name, source).await?;
            }
            for (name, source) in guest::MODULES {
                archive.add_bytes(&format!("runner/guest/{name}"), *source).await?;
            }
            if let Some(WholeConversation { scope, view }) = conversation {
                if let Some(view) = view {
                    archive.add_bytes("conversation.json", view).await?;
                }
                exports.add_answers(&mut archive, &caller, scope).await?;
            }
            for (order, id) in ids.iter().enumerate() {
                exports.add_execution(&mut archive, &caller, id, order).await?;
            }
            archive.finish().await
        };
        // An error ends the response abruptly, so that half a package cannot pass for a whole one.
        self.tasks.spawn(async move {
            if let Err(refusal) = write.await {
                let _ = client.send(Err(refusal)).await;
            }
        });
        Ok(futures_util::stream::poll_fn(move |context| pieces.poll_recv(context)).boxed())
    }

    async fn add_answers(&self, archive: &mut Archive, caller: &Principal, scope: ScopeId) -> Result<(), Refusal> {
        let mut cursor = None;
        loop {
            let page = self.store.answer_ids(scope, Paging::new(cursor.as_deref(), None)?).await?;
            for id in page.items {
                let stored = self.store.answer(caller, &id).await?;
                let text = stored.answer()?.answer;
                for (name, text) in
                    [(ANSWER_TEXT_FILE, text), (ANSWER_FILE, stored.json), (RECEIPT_FILE, stored.receipt)]
                {
                    archive.add_bytes(&format!("{ANSWERS}/{id}/{name}"), text).await?;
                }
            }
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    async fn add_execution(
        &self,
        archive: &mut Archive,
        caller: &Principal,
        id: &ExecutionId,
        order: usize,
    ) -> Result<(), Refusal> {
        let execution = self.store.execution(caller, id).await?;
        let (record, parts) = (execution.record()?, self.store.parts(&execution.key).await?);
        let mut texts = Vec::new();
        let (mut same_as, mut first_here) = (BTreeMap::new(), Vec::new());
        archive.add_bytes(&format!("executions/{id}/record.json"), execution.json.clone()).await?;
        for (manifest, folder, parts) in
            [(Manifest::Data, "inputs", &parts.inputs), (Manifest::Result, "outputs", &parts.outputs)]
        {
            texts.extend((!parts.is_empty()).then(|| (format!("{manifest}.manifest"), manifest.text(parts))));
            for part in parts {
                let name = format!("{folder}/{}", part.name);
                if let Some(first) = archive.large_parts.get(&part.sha256) {
                    same_as.insert(name, first.clone());
                    continue;
                }
                let path = format!("executions/{id}/{name}");
                archive.add(&path, self.store.read_blob(&execution.blob(part)).err_into().boxed()).await?;
                first_here.extend((part.bytes >= SHARED_FROM).then_some((part.sha256, path)));
            }
        }
        archive.large_parts.extend(first_here);

        let mut job = json!({
            "format": 1, "order": order, "preload": record.preloaded,
            "run": run_message(&record), "facts": compare::facts(&record),
            "runner": runner(),
            "network": !record.network.allowed.is_empty(), "secrets": !record.secrets.is_empty(), "rerun": record.has_answer(),
        });
        if !same_as.is_empty() {
            (job["format"], job["same_as"]) = (json!(2), json!(same_as));
        }
        if record.notebook.is_some() || record.call.is_some() {
            job["format"] = json!(3);
        }
        let found = &record.environment.inventory;
        let pins: String = found.pins_over(&Default::default()).iter().map(|pin| format!("{pin}\n")).collect();
        texts.extend([
            (part::CODE.to_owned(), record.code.clone()),
            ("job.json".into(), format!("{job:#}\n")),
            ("requirements.txt".into(), format!("# Python {} on {}\n{pins}", found.python, found.arch)),
        ]);
        texts.extend(self.store.receipt(&execution.key).await?.map(|receipt| (RECEIPT_FILE.into(), receipt)));
        for translation in self.store.translations(&execution.key).await? {
            texts.push((format!("translations/{}", translation.language.file_name()), translation.code));
        }
        for (name, text) in texts {
            archive.add_bytes(&format!("executions/{id}/{name}"), text).await?;
        }
        Ok(())
    }
}

/// What `run.py` sends to the guest, but for the code, which is a file of its own. It holds no secrets.
fn run_message(record: &Record) -> Run {
    Run {
        code: None,
        seed: record.seed,
        return_var: record.return_var.clone(),
        timeout_seconds: record.limits.values.timeout_seconds,
        limits: (&record.limits.values).into(),
        env: Default::default(),
        network: !record.network.allowed.is_empty(),
        deny: record.policy.clone(),
        check: record.check.is_some(),
        withheld: record.sources.withheld.clone(),
        wait_seconds: None,
    }
}
