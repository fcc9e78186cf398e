//! What each tool does with its arguments. Whatever goes wrong becomes a tool error, which the model gets to read.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::binding::Binding;
use crate::{
    domain::{
        Refusal, json,
        limits::MIB,
        names,
        record::{OutputFile, Status},
        request::ExecRequest,
    },
    service::{Service, Submission, SubmitOptions, Tool},
};

/// All the images of one reply, before base64. Model APIs refuse an image of about 5 MB.
const MAX_IMAGE_BYTES: u64 = 3 * MIB;
const OPTIONAL_ARGUMENTS: [&str; 7] = ["timeout_seconds", "data_ref", "earlier", "part", "table", "offset", "limit"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecArguments {
    code: String,
    timeout_seconds: Option<f64>,
    data_ref: Option<String>,
    #[serde(default)]
    earlier: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckArguments {
    name: String,
    data_ref: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoArguments {}

pub async fn answer(
    service: &Arc<Service>,
    binding: &Binding,
    tool: Tool,
    mut arguments: JsonObject,
) -> CallToolResult {
    arguments.retain(|name, value| !(OPTIONAL_ARGUMENTS.contains(&name.as_str()) && json::is_blank(value)));
    let call = Call { service, binding, arguments };
    let answered = async {
        service.settings.require_tool(tool)?;
        match tool {
            Tool::PythonExec => call.python_exec().await,
            Tool::RunCheck => call.run_check().await,
            Tool::ReadOutput => call.read_output().await,
            Tool::ListEnvironments => call.list_environments().await,
        }
    };
    answered.await.unwrap_or_else(|refusal| {
        let code = refusal.code.to_string();
        service.metrics.refusals.with_label_values(&[&code]).inc();
        let text = match tool {
            Tool::PythonExec | Tool::RunCheck => refusal.text(),
            Tool::ReadOutput | Tool::ListEnvironments => format!("Nothing was read ({code}). {refusal}"),
        };
        reply(false, vec![ContentBlock::text(&text)], json!({"code": code, "text": text}))
    })
}

pub fn cancelled() -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text("The call was cancelled.")])
}

/// Some clients show the model only the structured content when there is any. So that has to say all that `content`
/// does, and where it cannot, beside images, it goes into the metadata instead.
fn reply(ok: bool, content: Vec<ContentBlock>, structured: Value) -> CallToolResult {
    let has_images = content.iter().any(|block| block.as_image().is_some());
    let mut result = if ok { CallToolResult::success(content) } else { CallToolResult::error(content) };
    if has_images {
        result.meta.get_or_insert_default().insert("tallybox/execution".into(), structured);
    } else {
        result.structured_content = Some(structured);
    }
    result
}

struct Call<'a> {
    service: &'a Arc<Service>,
    binding: &'a Binding,
    arguments: JsonObject,
}

impl Call<'_> {
    fn arguments<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        json::parse(json::to_string(&self.arguments).as_bytes())
    }

    fn request(&self, data_ref: Option<String>) -> ExecRequest {
        let (conversation_id, turn_id) = (self.binding.conversation.clone(), self.binding.turn.clone());
        ExecRequest { conversation_id, turn_id, data_ref, ..ExecRequest::default() }
    }

    async fn python_exec(&self) -> Result<CallToolResult, Refusal> {
        let ExecArguments { code, timeout_seconds, data_ref, earlier } = self.arguments()?;
        let earlier = Some(earlier).filter(|names| !names.is_empty());
        let request = ExecRequest { code, timeout_seconds, earlier, ..self.request(data_ref) };
        self.report(self.service.submissions.submit(&self.binding.caller, request, SubmitOptions::default()).await?)
            .await
    }

    async fn run_check(&self) -> Result<CallToolResult, Refusal> {
        let CheckArguments { name, data_ref } = self.arguments()?;
        names::slug("name", &name)?;
        let (caller, request) = (&self.binding.caller, self.request(data_ref));
        let checks = self.service.checks.list(caller).await?;
        let offered: Vec<_> = checks.iter().filter(|(_, check)| check.code.is_some()).map(|(name, _)| name).collect();
        if !offered.contains(&&name) {
            return Err(Refusal::invalid(format!("`name` must be one of {}.", json::to_string(&offered))));
        }
        let submitted =
            self.service.submissions.submit_check(caller, &name, request, Default::default(), SubmitOptions::default());
        self.report(submitted.await?).await
    }

    async fn report(&self, submission: Submission) -> Result<CallToolResult, Refusal> {
        let record = submission.finished().await?.record()?;
        let (mut images, mut notes, mut room) = (Vec::new(), Vec::new(), MAX_IMAGE_BYTES);
        for figure in &record.figures {
            if figure.is_plotly() {
                notes.push(format!(
                    "{} is not attached: it is a plotly figure, which the console shows. For an image, use matplotlib.",
                    figure.name
                ));
                continue;
            }
            if figure.bytes > room {
                notes.push(format!("{} is not attached: the figures are too large. Use a lower dpi.", figure.name));
                continue;
            }
            room -= figure.bytes;
            // The code has run, so a figure that cannot be read must not turn the reply into a refusal.
            match self.image(figure).await {
                Ok(image) => images.push(image),
                Err(refusal) => notes.push(format!("{} is not attached. {refusal}", figure.name)),
            }
        }
        if record.output_incomplete && self.service.settings.require_tool(Tool::ReadOutput).is_ok() {
            notes.push(format!("`read_output` pages through the stored output of {}.", record.id));
        }
        let mut structured = json!({"id": record.id, "status": record.status, "text": record.text});
        if let Some(check) = &record.check {
            structured["passed"] = check.passed.into();
        }
        let passed = record.check.as_ref().and_then(|check| check.passed);
        if !notes.is_empty() {
            structured["notes"] = notes.clone().into();
        }
        let content = [record.text.clone()].into_iter().chain(notes).map(ContentBlock::text).chain(images).collect();
        Ok(reply(passed.unwrap_or(record.status == Status::Succeeded), content, structured))
    }

    async fn image(&self, figure: &OutputFile) -> Result<ContentBlock, Refusal> {
        let download = self.service.files.download(&self.binding.caller, &figure.id).await?;
        Ok(ContentBlock::image(STANDARD.encode(download.whole().await?), &figure.media_type))
    }

    async fn read_output(&self) -> Result<CallToolResult, Refusal> {
        let Binding { caller, conversation, .. } = self.binding;
        let page = self.service.output_pages.page(caller, conversation.as_ref(), &self.arguments()?).await?;
        let (offset, total) = (page.offset, page.total_bytes);
        let place = match page.next_offset {
            Some(next) => format!("[Bytes {offset} to {next} of {total}. next_offset: {next}]"),
            None => format!("[Bytes {offset} to {total} of {total}. This is the end.]"),
        };
        // Some model APIs refuse an empty text block.
        let content = [&page.text, &place].into_iter().filter(|text| !text.is_empty()).map(ContentBlock::text);
        Ok(reply(true, content.collect(), json!(page)))
    }

    async fn list_environments(&self) -> Result<CallToolResult, Refusal> {
        let NoArguments {} = self.arguments()?;
        let Binding { caller, conversation, .. } = self.binding;
        let chosen = self.service.tools.chosen_environment(caller, conversation.as_ref()).await?;
        let environments = self.service.environments.list().await?.into_iter().map(|view| {
            let environment = view.environment;
            json!({
                "name": environment.name,
                "description": environment.description,
                "status": environment.status,
                "in_use": chosen.as_ref().map_or(view.default, |chosen| *chosen == environment.name),
                "installed": environment.installed,
            })
        });
        let listing = json!({"environments": environments.collect::<Vec<_>>()});
        Ok(reply(true, vec![ContentBlock::text(listing.to_string())], listing))
    }
}
