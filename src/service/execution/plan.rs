//! From a request to everything that its job needs: the rows, the files, the environment and the first record.
//! Every refusal that depends on the request happens here, before any sandbox is touched.

use std::{sync::Arc, time::Duration};

use super::{
    intent::{Intent, reads_rows},
    parent::Parent,
    place::{Place, Target, named_notebook},
    retyping,
    rows::{ChosenRows, RowChooser, bytes_of, raw_content},
    staging::Staging,
    tools::given_tools,
};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        clock::now,
        code_use::CodeUse,
        environment::HintRule,
        ids::ConversationId,
        json::Raw,
        ledger::Opening,
        limits::Limits,
        notebook::Carried,
        part::InputName,
        record::{Acceptance, AppliedLimits, Record, Runner},
        request::ExecRequest,
        selection::{RequireData, Selection, Wanted},
        shorten::clip,
        tool::Tool,
        turn::{self, Turn},
    },
    engine::JobSpec,
    sandbox::guest,
    service::{
        inputs::parts_of, job_tools::Desks, parsing::Permit, refused::RefusedRequests, runtimes::Runtimes,
        secrets::Secrets, settings::Settings, source_rows::SourceRows,
    },
    store::{Conversation, Input, Store, TurnRefusal},
};

const NOTE_WAIT: Duration = Duration::from_secs(2);

/// An execution that is ready to be admitted.
pub(in crate::service) struct Plan {
    pub spec: JobSpec,
    pub record: Record,
    /// Where the bytes of the spec's inputs are.
    pub inputs: Vec<Input>,
    /// The turn whose count of failures in a row this execution updates.
    pub turn: Option<i64>,
    /// The environment's hint rules.
    pub hints: Vec<HintRule>,
    pub target: Target,
}

/// This build, as records name it.
pub fn runner() -> Runner {
    Runner { version: env!("CARGO_PKG_VERSION").into(), guest_sha256: *guest::SHA256 }
}

fn require_no_program_or_network(is_command: bool, hosts: &[String]) -> Result<(), Refusal> {
    let lack = match () {
        () if is_command => {
            "has no shell or other programs, so it cannot run a `command`, or a file operation of another protocol that needs one. Send Python as `code`"
        }
        () if !hosts.is_empty() => "has no sockets, so a job cannot have `network`. Give it the data, or a tool",
        () => return Ok(()),
    };
    Err(Refusal::invalid(format!("This service runs jobs in WebAssembly, which {lack}.")))
}

pub(in crate::service) struct Planner {
    pub settings: Arc<Settings>,
    pub backend: &'static str,
    pub store: Store,
    pub refused: Arc<RefusedRequests>,
    pub runtimes: Arc<Runtimes>,
    pub secrets: Arc<Secrets>,
    pub source_rows: Arc<SourceRows>,
}

impl Planner {
    pub async fn plan(
        &self,
        caller: &Principal,
        mut request: ExecRequest,
        intent: Intent<'_>,
        permit: Permit,
    ) -> Result<Plan, Refusal> {
        let parent = intent.parent();
        let (call, call_input) = intent.take_call(&mut request, caller, &self.settings.policy)?;
        let is_command = call.as_ref().is_some_and(|call| call.command);
        let named = named_notebook(&self.store, caller, &mut request, parent).await?;
        let (conversation_id, conversation) = self.conversation_for(caller, &mut request, &intent).await?.unzip();
        let place = Place::find(&self.store, &request, (named, conversation.as_ref()), parent).await?;
        let granted = conversation.as_ref().map(|conversation| conversation.defaults.clone()).unwrap_or_default();
        let from_defaults = request.files.is_none() && parent.is_none();
        let lasting = place.complete(&mut request, &intent, granted.clone(), caller).filter(|_| !is_command);
        let secret_names = request.secrets.take().unwrap_or_default();
        let allowed_hosts = request.network.take().unwrap_or_default();
        if caller.is_token() {
            granted.require_covers(&secret_names, &allowed_hosts)?;
        }
        let profile = request.profile.unwrap_or_default();
        let limits = self.settings.limits().of(profile).with_timeout(request.timeout_seconds);

        let variables = self.variables(request.variables.take(), lasting, parent).await?;
        let granted_files = granted.files.as_deref().unwrap_or_default();
        let staging =
            Staging { store: &self.store, caller, granted: granted_files, parent, place: &place, limits: &limits };
        let files = staging.files(request.files.take(), from_defaults).await?;
        let turn = conversation.as_ref().and_then(|found| Some((found.scope, found.turn.as_ref()?)));
        let has_modules =
            matches!(intent, Intent::Check(_)) || files.iter().any(|file| file.part.name.ends_with(".py"));
        let chooser = RowChooser {
            store: &self.store,
            turn,
            parent,
            code: match (&place, &call) {
                (Place::Alone, None) => CodeUse::of(&request.code, has_modules),
                _ => CodeUse::unknown(),
            },
            limits: &limits,
            used: bytes_of(&variables),
            spool_folder: &self.settings.engine.spool_folder,
        };
        let rows = match &intent {
            Intent::Replay(parent) => chooser.again(&request, parent),
            _ if is_command && !reads_rows(&request) => {
                Ok(ChosenRows { turn_id: turn.map(|(_, turn)| turn.id.clone()), ..ChosenRows::default() })
            }
            _ => chooser.choose(&mut request).await,
        };
        // The rows and variables have left memory, and what follows can take seconds.
        drop(permit);
        let turn = turn.map(|(_, turn)| turn);
        let mut rows = match rows {
            Ok(rows) => rows,
            Err(refusal) => return Err(self.note_refusal(caller, turn, &request, refusal).await),
        };

        let declared = match &call {
            Some(call) if call.stdin => parent.is_none().then(|| vec![Tool::stdin()]),
            // A shell has no way to call one.
            _ if is_command => Some(Vec::new()),
            _ => request.tools.take(),
        };
        let (tools, tool_inputs) = given_tools(declared, parent, &mut rows.sources)?;
        let has_application = tools.as_ref().is_some_and(|tools| tools.answered_from.is_none());

        let hosts = self.settings.engine.egress.grant(&allowed_hosts)?;
        let secrets = self.secrets.reveal(&caller.tenant, &secret_names).await?;
        let runtime = match (&request.environment, parent) {
            (None, Some(parent)) => self.runtimes.recorded_runtime(&parent.record.environment).await?,
            (name, _) => self.runtimes.runtime(name.as_deref()).await?,
        };
        if runtime.info.inventory.is_webassembly() {
            require_no_program_or_network(is_command, &allowed_hosts)?;
        }

        let is_attempt = matches!(intent, Intent::Run | Intent::Edit(_));
        let retyped_rows = match call {
            None if is_attempt => {
                retyping::warning(&self.source_rows, &caller.tenant, &request.code, &rows.inputs).await
            }
            _ => None,
        };

        // 32 bits, so that it can be typed into any library or read by JavaScript.
        let seed = request.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let may_know = caller.is_token().then(|| granted.secrets.clone().unwrap_or_default());
        let opening = place.opening(&self.store, turn, &rows).await?;
        let follows_own_query = opening.follows_own_query && request.data_ref.is_none();
        let asked = Opening { is_command, secrets: secret_names.clone(), may_know, follows_own_query, ..opening };
        let chosen = Carried { environment: request.environment.clone(), profile: request.profile, seed: Some(seed) };
        let scope = place.scope().or(conversation.as_ref().map(|conversation| conversation.scope));
        let mut inputs = [variables, rows.inputs, files, call_input, tool_inputs].concat();
        let (target, cell) = place.into_target((&self.store, caller), asked, chosen, &mut inputs).await?;

        // A check, a replay and an edit of an earlier turn's code are no attempts at this turn's question.
        let turn = turn.filter(|turn| is_attempt && rows.turn_id.as_ref().is_none_or(|id| *id == turn.id));
        let replay_of = if let Intent::Replay(parent) = &intent { Some(parent.record.id.clone()) } else { None };
        let (purpose, check, check_inputs) = intent.into_parts();
        inputs.extend(check_inputs);
        let spec = JobSpec {
            purpose,
            tenant: caller.tenant.clone(),
            scope,
            is_confined: runtime.is_confined(),
            image: runtime.image,
            profile,
            limits,
            code: request.code,
            seed,
            return_var: request.return_var,
            deny: self.settings.policy.clone(),
            inputs: parts_of(&inputs),
            withheld: rows.sources.withheld.clone(),
            secrets,
            has_proxy: !hosts.is_empty(),
            hosts,
            tool_wait: has_application.then(|| Desks::longest_wait(self.settings.tool_wait)),
        };
        let record = Record::accepted(Acceptance {
            code: spec.code.clone(),
            seed: spec.seed,
            call,
            return_var: spec.return_var.clone(),
            notebook: cell,
            inputs: &spec.inputs,
            sources: rows.sources,
            tools,
            outdated_rows: rows.warning,
            retyped_rows,
            conversation_id,
            turn_id: rows.turn_id,
            edited_from: request.edited_from,
            replay_of,
            check,
            labels: request.labels.unwrap_or_default(),
            runner: runner(),
            backend: self.backend,
            environment: runtime.info,
            profile,
            limits: AppliedLimits { values: spec.limits.clone(), skipped: runtime.skipped },
            policy: spec.deny.clone(),
            secrets: secret_names,
            allowed_hosts,
        });
        Ok(Plan { spec, record, inputs, turn: turn.map(|turn| turn.key), hints: runtime.hints, target })
    }

    async fn variables(
        &self,
        own: Option<Raw>,
        lasting: Option<Raw>,
        parent: Option<&Parent>,
    ) -> Result<Vec<Input>, Refusal> {
        let inherited =
            parent.filter(|_| own.is_none()).map(|parent| parent.inherit(|name| *name == InputName::Variables));
        let mut inputs = inherited.unwrap_or_default();
        for (name, json) in [(InputName::Variables, own), (InputName::LastingVariables, lasting)] {
            if let Some(json) = json {
                inputs.push(raw_content(name, json, &self.settings.engine.spool_folder).await?.into());
            }
        }
        Ok(inputs)
    }

    /// It also settles whether the request goes to the conversation's notebook.
    async fn conversation_for(
        &self,
        caller: &Principal,
        request: &mut ExecRequest,
        intent: &Intent<'_>,
    ) -> Result<Option<(ConversationId, Conversation)>, Refusal> {
        let (parent, named) = (intent.parent(), request.conversation_id.clone());
        let named = caller.conversation(named.as_ref())?;
        let inherited = parent.and_then(|parent| parent.record.conversation_id.as_ref());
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
        self.refused.catch_up(name).await?;
        let mut found = self.store.conversation(&caller.tenant, name).await?;
        if found.as_ref().is_some_and(|found| !caller.sees(found.scope)) || (found.is_none() && named.is_none()) {
            return Err(Refusal::not_found("conversation", name));
        }
        if matches!(intent, Intent::Run) && request.notebook.is_none() {
            request.notebook = found.as_ref().and_then(|found| found.defaults.notebook);
        }
        let turn = found.as_ref().and_then(|found| found.turn.as_ref());
        if let Err(stale) = turn::require_current(turn, request.turn_id.as_deref()) {
            return Err(self.note_refusal(caller, turn, request, stale.into()).await);
        }
        if turn.is_none() {
            // A request that is about to be refused for want of rows creates nothing.
            let default = found.as_ref().and_then(|found| found.defaults.require_data);
            let has_own_rows = request.data.is_some() || parent.is_some();
            let tools = request.tools.as_ref().or(found.as_ref().and_then(|found| found.defaults.tools.as_ref()));
            let has_tools = tools.is_some_and(|tools| !tools.is_empty());
            let implied = (request.notebook == Some(true) || has_tools).then_some(RequireData::IfQueried);
            let require_data = request.require_data.or(default).or(implied).unwrap_or_default();
            if !has_own_rows {
                Selection::of(&[], &Wanted { require_data, ..Wanted::within(&Limits::default()) })?;
            }
            self.store.start_conversation(&caller.tenant, name).await?;
            found = self.store.conversation(&caller.tenant, name).await?.filter(|found| caller.sees(found.scope));
        }
        Ok(Some((name.clone(), found.ok_or_else(|| Refusal::not_found("conversation", name))?)))
    }

    /// Keeps a refusal with its turn, for the console. The caller gets it whether or not that works.
    async fn note_refusal(
        &self,
        caller: &Principal,
        turn: Option<&Turn>,
        request: &ExecRequest,
        refusal: Refusal,
    ) -> Refusal {
        if let Some(turn) = turn.filter(|_| refusal.status < 500) {
            let note = TurnRefusal {
                code: refusal.code.to_string(),
                detail: clip(refusal.cause(), 1000),
                python: clip(&request.code, 1000),
                after_results: turn.results.len(),
                at: now(),
            };
            let _ = tokio::time::timeout(NOTE_WAIT, self.store.add_refusal(&caller.tenant, turn.key, &note)).await;
        }
        refusal
    }
}
