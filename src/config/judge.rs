//! The judge's settings.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::values::{duration, list};
use crate::{
    domain::{
        judgement::Side,
        limits::{KIB, MIB, parse_size},
    },
    service::JudgeSettings,
};

const HEADING: &str = "The judge";
const MAX_POLICY_BYTES: u64 = 64 * KIB;

// It has no `Debug`, because it holds a key.
#[derive(Args, Clone)]
pub struct JudgeConfig {
    /// What a model reviews: `code`, `output`, or `code,output`. That is then sent to its endpoint [default: off]
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE")]
    judge: Option<String>,
    /// The base URL of an OpenAI-compatible API, such as http://llama.internal:8080/v1
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_URL", hide_env_values = true)]
    judge_url: Option<String>,
    /// The model's name there
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_MODEL")]
    judge_model: Option<String>,
    /// That API's key
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_API_KEY", hide_env_values = true)]
    judge_api_key: Option<String>,
    /// A text file of your own rules for it
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_POLICY")]
    judge_policy: Option<PathBuf>,
    /// How long one verdict may take
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_TIMEOUT", default_value = "30s", value_parser = duration)]
    judge_timeout: Duration,
    /// The most code or output in one call to it. A verdict takes up to 32 calls
    #[arg(long, help_heading = HEADING, env = "TALLYBOX_JUDGE_CALL_BYTES", default_value = "64KiB", value_parser = parse_size)]
    judge_call_bytes: u64,
}

impl JudgeConfig {
    /// `None` if it is off.
    pub fn settings(&self) -> Result<Option<JudgeSettings>> {
        let mut sides = Vec::new();
        for word in list(&self.judge).into_iter().flat_map(str::split_whitespace) {
            match &*word.to_ascii_lowercase() {
                "code" => sides.push(Side::Code),
                "output" => sides.push(Side::Output),
                "both" => sides.extend([Side::Code, Side::Output]),
                "off" | "none" => {}
                _ => bail!("TALLYBOX_JUDGE: `{word}` is not code, output, both or off"),
            }
        }
        if sides.is_empty() {
            return Ok(None);
        }
        let base = self.judge_url.as_ref().context("TALLYBOX_JUDGE needs TALLYBOX_JUDGE_URL")?;
        let url = reqwest::Url::parse(base.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.context("TALLYBOX_JUDGE_URL must be an address such as http://llama.internal:8080/v1")?;
        let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{path}/chat/completions"));
        ensure!(
            (KIB..=4 * MIB).contains(&self.judge_call_bytes),
            "TALLYBOX_JUDGE_CALL_BYTES must be from 1KiB to 4MiB"
        );
        Ok(Some(JudgeSettings {
            sides,
            url,
            model: self.judge_model.clone().context("TALLYBOX_JUDGE needs TALLYBOX_JUDGE_MODEL")?,
            api_key: self.judge_api_key.as_ref().map(|key| key.trim().into()),
            policy: self.policy().context("TALLYBOX_JUDGE_POLICY")?,
            timeout: self.judge_timeout,
            call_bytes: self.judge_call_bytes as usize,
        }))
    }

    fn policy(&self) -> Result<String> {
        let Some(file) = &self.judge_policy else { return Ok(String::new()) };
        let rules = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
        ensure!(rules.len() as u64 <= MAX_POLICY_BYTES, "{} is over 64 KiB", file.display());
        Ok(rules.trim_start_matches('\u{feff}').into())
    }
}
