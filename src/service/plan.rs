//! From a request to everything that its job needs: the rows, the files, the environment and the first record.
//! Every refusal that depends on the request happens here, before any sandbox is touched.

use std::{collections::BTreeMap, sync::Arc};

use super::{Execution, Service, runtimes::Runtime};
use crate::{
    domain::{
        Code, Refusal,
        access::{OwnerId, Principal},
        content::Content,
        egress::Destination,
        hash::{MANIFEST_VERSION, Manifest, Sha256},
        limits::{self, Limits},
        names::new_id,
        part::{self, Part},
        query_result::ResultSummary,
        record::{AppliedLimits, Hashes, Record, StagedFile, Status, now},
        request::ExecRequest,
        rows::Shape,
        turn::{self, Selection, Sources},
    },
    sandbox::guest,
    store::{BlobRef, Conversation, Idempotency, Input, NewExecution, Origin},
};

pub(super) struct Plan {
    pub tenant: String,
    /// The conversation, if there is one.
    pub owner: Option<OwnerId>,
    /// The turn whose count of failures this execution moves.
    pub turn: Option<i64>,
    pub record: Record,
    pub inputs: Vec<Input>,
    pub runtime: Runtime,
    /// Variables and their values.
    pub secrets: BTreeMap<String, String>,
    pub granted: Vec<Destination>,
    /// For a replay, what has to be imported before the job.
    pub preload: Option<Vec<String>>,
}

impl Plan {
    /// Adds inputs, and brings the data hash up to date.
    pub fn add_inputs(&mut self, inputs: impl IntoIterator<Item = Input>) {
        self.inputs.extend(inputs);
        self.record.hashes.data = Manifest::Data.hash(self.inputs.iter().map(|input| &input.part));
    }

    pub fn first_record(&self, instance: &str, idempotency: Option<Idempotency>) -> NewExecution {
        let (tenant, record, inputs) = (self.tenant.clone(), self.record.clone(), self.inputs.clone());
        NewExecution { tenant, owner: self.owner, instance: instance.into(), record, inputs, idempotency }
    }

    /// Whether the job may start while its first record is still being committed: nothing that it does can be seen
    /// outside its sandbox, and none of its inputs can be deleted under it.
    pub fn is_self_contained(&self) -> bool {
        let stays = |Input { part, origin }: &Input| match origin {
            Origin::Request(_) => true,
            Origin::Stored(owner) => Some(*owner) == self.owner && part.is_query_result(),
        };
        let is_confined = !self.record.limits.skipped.iter().any(|name| name == "network");
        is_confined && self.granted.is_empty() && self.inputs.iter().all(stays)
    }

    /// Once the first record is committed, its own copies are used, and a queued job holds no input in memory.
    pub fn use_stored_inputs(&mut self, owner: OwnerId) {
        for input in &mut self.inputs {
            if self.record.status == Status::Queued || matches!(input.origin, Origin::Stored(_)) {
                input.origin = Origin::Stored(owner);
            }
        }
    }
}

/// The execution that an edit or a replay inherits from.
pub(super) struct Parent {
    pub execution: Execution,
    pub record: Record,
    pub inputs: Vec<Part>,
}

impl Parent {
    pub fn inherit(&self, wanted: impl Fn(&Part) -> bool) -> Vec<Input> {
        self.inputs.iter().filter(|part| wanted(part)).map(|part| self.execution.blob(part).into()).collect()
    }
}

/// Identifies all that a sandbox parses at `Load`.
pub(super) fn rows_hash(inputs: &[Input]) -> Option<Sha256> {
    Manifest::Data.hash(inputs.iter().map(|input| &input.part).filter(|part| part.holds_rows()))
}

/// The parts that make up `data` and `results`. Each result's rows are sent once, however often they are shown.
pub(super) fn row_inputs(owner: OwnerId, selection: &Selection<'_>) -> Vec<Input> {
    let mut inputs: Vec<Input> =
        Vec::from_iter(selection.data.map(|index| Content::new(part::DATA_REF, part::result_rows(index)).into()));
    for (index, result) in selection.results.iter().enumerate() {
        inputs.push(Content::new(format!("results/{}/result.json", index + 1), result.envelope.clone()).into());
        let rows = result.summary.sha256.map(|sha256| Part {
            name: part::result_rows(index),
            sha256,
            bytes: result.summary.bytes,
        });
        inputs.extend(rows.map(|part| BlobRef { owner, part }.into()));
    }
    inputs
}

impl Service {
    pub(super) async fn parent(&self, caller: &Principal, id: &str) -> Result<Parent, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        Ok(Parent { record: execution.record()?, inputs: self.store.parts(&execution.run).await?.inputs, execution })
    }

    /// `parent` is the execution that `request.edited_from` names, or the one being replayed.
    pub(super) async fn plan(
        self: &Arc<Self>,
        caller: &Principal,
        mut request: ExecRequest,
        parent: Option<&Parent>,
        replay: bool,
    ) -> Result<Plan, Refusal> {
        let (name, conversation) = self.conversation_for(caller, &request, parent).await?.unzip();
        let defaults = conversation.as_ref().map(|conversation| conversation.defaults.clone()).unwrap_or_default();
        let own_files = request.files.is_some();
        match parent {
            None => defaults.fill_inheritable(&mut request),
            Some(Parent { record, .. }) => {
                (request.seed, request.profile) =
                    (request.seed.or(Some(record.seed)), request.profile.or(Some(record.profile)));
            }
        }
        if !replay {
            defaults.fill_rest(&mut request, caller.is_token());
        }
        let (secrets, hosts) = (request.secrets.take().unwrap_or_default(), request.network.take().unwrap_or_default());
        if caller.is_token() {
            defaults.require_covers(&secrets, &hosts)?;
        }
        let profile = request.profile.unwrap_or_default();
        let limits = self.settings.limits(profile).with_timeout(request.timeout_seconds);

        let mut inputs = match (request.variables.take(), parent) {
            (Some(variables), _) => vec![raw_content(part::VARIABLES, variables).await.into()],
            (None, parent) => {
                parent.map(|parent| parent.inherit(|part| part.name == part::VARIABLES)).unwrap_or_default()
            }
        };
        let rows = rows_for(&mut request, conversation.as_ref(), parent, &limits, bytes_of(&inputs)).await?;
        let files = match parent.filter(|_| !own_files) {
            Some(parent) => parent.inherit(|part| part.name.starts_with(part::FILES)),
            None => {
                self.staged_files(caller, &request.files.unwrap_or_default(), &defaults.files.unwrap_or_default())
                    .await?
            }
        };
        let staged = describe_staged(&files, &limits)?;
        inputs.extend(rows.inputs.into_iter().chain(files));

        let granted = self.settings.egress.grant(&hosts)?;
        let secret_values = self.reveal(&caller.tenant, &secrets).await?;
        let runtime = match (&request.environment, parent) {
            (None, Some(parent)) => self.recorded_runtime(&parent.record.environment).await?,
            (name, _) => self.runtime(name.as_deref()).await?,
        };
        // Neither a replay nor an edit of an earlier turn's code is an attempt at this turn's question.
        let current = conversation.as_ref().and_then(|conversation| Some(&conversation.turn.as_ref()?.id));
        let counts = !replay && rows.turn_id.as_ref().is_none_or(|turn| Some(turn) == current);
        let record = Record {
            id: new_id("ex"),
            status: Status::Queued,
            hashes: Hashes { code: Sha256::of(&request.code), data: None, result: None, version: MANIFEST_VERSION },
            // 32 bits, so that it can be typed into any library or read by JavaScript.
            seed: request.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            code: request.code,
            return_var: request.return_var,
            warnings: rows.warning.into_iter().chain(rows.sources.warnings.iter().cloned()).collect(),
            sources: rows.sources,
            runner: Some(guest::RUNNER.clone()),
            conversation_id: name,
            turn_id: rows.turn_id,
            edited_from: request.edited_from,
            labels: request.labels.unwrap_or_default(),
            backend: self.backend.name().into(),
            environment: runtime.info.clone(),
            limits: AppliedLimits { values: limits, skipped: runtime.skipped.clone() },
            policy: self.settings.policy.clone(),
            network: crate::domain::record::Network { allowed: hosts, ..Default::default() },
            created_at: now(),
            profile,
            staged,
            secrets,
            ..Record::default()
        };
        let mut plan = Plan {
            tenant: caller.tenant.clone(),
            owner: conversation.as_ref().map(|conversation| conversation.owner),
            turn: conversation.and_then(|conversation| conversation.turn).map(|turn| turn.key).filter(|_| counts),
            inputs: Vec::new(),
            secrets: secret_values,
            preload: None,
            record,
            runtime,
            granted,
        };
        plan.add_inputs(inputs);
        Ok(plan)
    }

    async fn conversation_for(
        &self,
        caller: &Principal,
        request: &ExecRequest,
        parent: Option<&Parent>,
    ) -> Result<Option<(String, Conversation)>, Refusal> {
        let named = caller.conversation(request.conversation_id.as_deref())?;
        let inherited = parent.and_then(|parent| parent.record.conversation_id.as_deref());
        if named.is_some() && inherited.is_some() && named != inherited {
            return Err(Refusal::invalid(
                "`conversation_id` must be that of `edited_from`, since an edit keeps its conversation.",
            ));
        }
        let Some(name) = named.or(inherited) else {
            if request.turn_id.is_some() || request.data_ref.is_some() {
                return Err(Refusal::invalid("`turn_id` and `data_ref` need a `conversation_id`."));
            }
            return Ok(None);
        };
        self.catch_up(name).await?;
        let mut found = self.store.conversation(&caller.tenant, name).await?;
        if found.as_ref().is_some_and(|found| !caller.sees(found.owner)) || (found.is_none() && named.is_none()) {
            return Err(Refusal::not_found("conversation", name));
        }
        let turn = found.as_ref().and_then(|found| found.turn.as_ref());
        turn::require_current(turn, request.turn_id.as_deref())?;
        if turn.is_none() {
            // A request that is about to be refused for want of rows creates nothing.
            let require_data = request.require_data.or(found.as_ref().and_then(|found| found.defaults.require_data));
            turn::select(&[], None, request.data.is_none() && parent.is_none() && require_data != Some(false), 0)?;
            self.store.start_conversation(&caller.tenant, name).await?;
            found = self.store.conversation(&caller.tenant, name).await?.filter(|found| caller.sees(found.owner));
        }
        Ok(Some((name.into(), found.ok_or_else(|| Refusal::not_found("conversation", name))?)))
    }

    async fn staged_files(
        &self,
        caller: &Principal,
        ids: &[String],
        granted: &[String],
    ) -> Result<Vec<Input>, Refusal> {
        // The application may grant a token any of the tenant's files, through the conversation's defaults.
        let tenant = Principal { tenant: caller.tenant.clone(), ..Principal::administrator() };
        let mut inputs = Vec::new();
        for id in ids.iter().collect::<indexmap::IndexSet<_>>() {
            let file = self.store.file(if granted.contains(id) { &tenant } else { caller }, id).await?;
            inputs.push(file.blob(format!("{}{}", part::FILES, file.name)).into());
        }
        Ok(inputs)
    }
}

#[derive(Default)]
struct Rows {
    inputs: Vec<Input>,
    sources: Sources,
    turn_id: Option<String>,
    warning: Option<String>,
}

/// `used` is how much of the limit on rows the variables take.
async fn rows_for(
    request: &mut ExecRequest,
    conversation: Option<&Conversation>,
    parent: Option<&Parent>,
    limits: &Limits,
    used: u64,
) -> Result<Rows, Refusal> {
    let turn = conversation.and_then(|conversation| Some((conversation.owner, conversation.turn.as_ref()?)));
    let mut rows = Rows { turn_id: turn.map(|(_, turn)| turn.id.clone()), ..Rows::default() };
    let require_data = request.require_data != Some(false);
    let stays_put =
        |parent: &&Parent| request.data_ref.is_none() && (turn.is_none() || parent.record.conversation_id.is_some());
    let room = limits.rows_bytes.checked_sub(used).ok_or_else(|| turn::rows_too_large(used, limits.rows_bytes))?;
    if let Some(data) = request.data.take() {
        match data.get()[1..].trim_start().starts_with(']') {
            true if require_data => return Err(Code::SourceEmpty.refuse("`data` holds no rows.")),
            true => {}
            false => {
                let inspect =
                    |data: crate::domain::json::Raw| (Shape::of(data.get()).and_then(|shape| shape.warning()), data);
                let (warning, data) = super::offload(data.get().len(), move || inspect(data)).await;
                rows.sources.warnings.extend(warning.map(|warning| warning.message));
                rows.inputs.push(raw_content(part::INLINE_ROWS, data).await.into());
            }
        }
    } else if let Some(parent) = parent.filter(stays_put) {
        let Record { id, sources, turn_id, .. } = &parent.record;
        if request.turn_id.is_some() && turn_id.is_some() && request.turn_id != *turn_id {
            return Err(Code::StaleTurn.refuse(format!(
                "The rows of {id} belong to an earlier turn than `turn_id`. Give `data_ref` to use this turn's rows, or \
                 leave out `turn_id` to use those."
            )));
        }
        let latest = turn.and_then(|(_, turn)| turn.results.last()).map(|result| &result.summary);
        let is_known = |latest: &ResultSummary| {
            latest.tool_call_id.as_ref().is_some_and(|call| match latest.status.has_rows() {
                true => sources.tool_call_ids.contains(call) || sources.left_out.contains(call),
                false => sources.missing.contains(call) && !sources.left_out.contains(call),
            })
        };
        if *turn_id != rows.turn_id || !latest.is_none_or(is_known) {
            rows.warning = Some(format!("The rows are those of execution {id}; the conversation has moved on since."));
        }
        (rows.inputs, rows.sources, rows.turn_id) =
            (parent.inherit(Part::holds_rows), sources.clone(), turn_id.clone());
    } else if let Some((owner, turn)) = turn {
        let selection = turn::select(&turn.results, request.data_ref.as_deref(), require_data, room)?;
        (rows.inputs, rows.sources) = (row_inputs(owner, &selection), selection.sources);
    }
    let is_rows = |input: &&Input| input.part.name == part::INLINE_ROWS || input.part.name.ends_with("/rows.json");
    match bytes_of(rows.inputs.iter().filter(is_rows)) {
        bytes if bytes > room => Err(turn::rows_too_large(bytes + used, limits.rows_bytes)),
        _ => Ok(rows),
    }
}

fn bytes_of<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> u64 {
    inputs.into_iter().map(|input| input.part.bytes).sum()
}

async fn raw_content(name: &'static str, json: crate::domain::json::Raw) -> Content {
    super::offload(json.get().len(), move || Content::new(name, String::from(Box::<str>::from(json)))).await
}

fn describe_staged(files: &[Input], limits: &Limits) -> Result<Vec<StagedFile>, Refusal> {
    if bytes_of(files) > limits.staged_bytes {
        return Err(Code::TooLarge
            .refuse(format!(
                "The files take {}, over this profile's limit of {} (`staged_bytes`).",
                limits::size(bytes_of(files)),
                limits::size(limits.staged_bytes)
            ))
            .with_remedy("Stage fewer, or use the `heavy` profile."));
    }
    let mut staged: Vec<StagedFile> = Vec::new();
    for Input { part, .. } in files {
        let name = &part.name[part::FILES.len()..];
        let within = |inner: &str, outer: &str| std::path::Path::new(inner).starts_with(outer);
        if let Some(other) = staged.iter().find(|other| within(&other.name, name) || within(name, &other.name)) {
            return Err(Refusal::invalid(format!(
                "`files`: `{}` and `{name}` would take the same place in /workspace.",
                other.name
            )));
        }
        staged.push(StagedFile { name: name.into(), bytes: part.bytes, sha256: part.sha256 });
    }
    if staged.iter().any(|file| std::path::Path::new(&file.name).starts_with(part::INLINE_ROWS)) {
        return Err(Refusal::invalid(
            "`files`: /workspace/data.json holds the query's rows. Upload that file under another name.",
        ));
    }
    Ok(staged)
}
