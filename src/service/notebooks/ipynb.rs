//! A notebook as a Jupyter file (nbformat 4.5), written a cell at a time. It is for reading: what reruns a notebook on
//! its rows is the replication package.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde_json::{Value, json};

use crate::{
    domain::{
        Refusal,
        access::Principal,
        ids::{ExecutionId, NotebookId},
        part::{self, Part},
        record::{OutputFile, Record, text},
    },
    store::{Execution, Store, if_found},
};

pub struct JupyterFiles {
    pub(in crate::service) store: Store,
}

impl JupyterFiles {
    pub async fn export(
        self: &Arc<Self>,
        caller: &Principal,
        id: &NotebookId,
    ) -> Result<BoxStream<'static, Result<Bytes, Refusal>>, Refusal> {
        let notebook = self.store.notebook(caller, id).await?;
        let ids = self.store.cell_ids(&notebook.key, 1, notebook.cells).await?;
        let metadata = json!({
            "kernelspec": { "name": "python3", "display_name": "Python 3", "language": "python" },
            "language_info": { "name": "python" },
            "tallybox": { "notebook_id": id, "conversation_id": notebook.conversation_id },
        });
        let about = format!(
            "Tallybox notebook `{id}`, with its recorded outputs. `data`, `df` and `results` held each turn's rows, which \
             are not in this file. To rerun the cells on them, use the notebook's replication package."
        );
        let head =
            format!(r#"{{"nbformat":4,"nbformat_minor":5,"metadata":{metadata},"cells":[{}"#, note("about", &about));
        let (files, caller) = (self.clone(), caller.clone());
        let cells = stream::iter(ids).then(move |id| {
            let (files, caller) = (files.clone(), caller.clone());
            async move { Ok(files.cells_of(&caller, &id).await?.iter().map(|cell| format!(",\n{cell}")).collect()) }
        });
        Ok(stream::iter([Ok(head)]).chain(cells).chain(stream::iter([Ok("]}\n".into())])).map_ok(Bytes::from).boxed())
    }

    /// One execution's cell, after a note on whatever qualifies it.
    async fn cells_of(&self, caller: &Principal, id: &ExecutionId) -> Result<Vec<Value>, Refusal> {
        let Some(execution) = if_found(self.store.execution(caller, id).await)? else { return Ok(Vec::new()) };
        let record = execution.record()?;
        let number = record.notebook.as_ref().filter(|cell| cell.state.is_some()).map(|cell| cell.cell);
        let streams = [(part::STDOUT, &record.stdout), (part::STDERR, &record.stderr)].into_iter();
        let printed = streams.filter(|(_, text)| !text.is_empty());
        let mut outputs =
            Vec::from_iter(printed.map(|(name, text)| json!({ "output_type": "stream", "name": name, "text": text })));
        for table in record.tables.iter().map(text::table) {
            outputs.push(display(json!({ "text/plain": table, "text/markdown": table.replacen('\n', "\n\n", 1) })));
        }
        for figure in &record.figures {
            outputs.push(display(self.figure(&execution, figure).await?));
        }
        for value in [&record.result, &record.final_expression].into_iter().flatten() {
            let data = json!({ "text/plain": value.get() });
            outputs.push(
                json!({ "output_type": "execute_result", "execution_count": number, "data": data, "metadata": {} }),
            );
        }
        if let Some(error) = &record.error {
            let name = error.class.clone().unwrap_or_else(|| error.kind.to_string());
            let lines: Vec<_> = error.traceback.as_deref().unwrap_or(&error.message).lines().collect();
            outputs.push(json!({ "output_type": "error", "ename": name, "evalue": error.message, "traceback": lines }));
        }
        let facts = json!({
            "execution_id": id, "status": record.status, "turn_id": record.turn_id, "hashes": record.hashes,
            "notebook": record.notebook, "sources": record.sources,
        });
        let cell = json!({
            "cell_type": "code", "id": id, "execution_count": number, "source": source(&record), "outputs": outputs,
            "metadata": { "tallybox": facts },
        });
        Ok(text::caveats_of_cell(&record)
            .map(|text| note(&format!("note-{id}"), &text))
            .into_iter()
            .chain([cell])
            .collect())
    }

    async fn figure(&self, execution: &Execution, figure: &OutputFile) -> Result<Value, Refusal> {
        let part = Part { name: figure.name.clone(), sha256: figure.sha256, bytes: figure.bytes };
        let bytes = self.store.whole_blob(&execution.blob(&part)).await?;
        let mut data = json!({ "text/plain": figure.name });
        match figure.is_plotly() {
            true => serde_json::from_slice(&bytes).into_iter().for_each(|json: Value| data[&figure.media_type] = json),
            false => data[&figure.media_type] = STANDARD.encode(bytes).into(),
        }
        Ok(data)
    }
}

/// A raw cell, so that no name in it is taken for Markdown.
fn note(id: &str, text: &str) -> Value {
    json!({ "cell_type": "raw", "id": id, "metadata": {}, "source": text })
}

fn display(data: Value) -> Value {
    json!({ "output_type": "display_data", "data": data, "metadata": {} })
}

fn source(record: &Record) -> String {
    if record.is_command() { format!("%%bash\n{}", record.code) } else { record.code.clone() }
}
