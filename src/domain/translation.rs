//! Versions of an execution's code in other languages. They are kept for readers and never run.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Language {
    R,
    Stata,
    Spss,
    Sas,
}

impl Language {
    pub fn title(self) -> &'static str {
        match self {
            Self::R => "R",
            Self::Stata => "Stata",
            Self::Spss => "SPSS",
            Self::Sas => "SAS",
        }
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::R => "code.R",
            Self::Stata => "code.do",
            Self::Spss => "code.sps",
            Self::Sas => "code.sas",
        }
    }

    fn comment(self, sentence: &str) -> String {
        match self {
            Self::R => format!("# {sentence}.\n"),
            // In SPSS the full stop ends the comment.
            Self::Stata | Self::Spss => format!("* {sentence}.\n"),
            Self::Sas => format!("/* {sentence}. */\n"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Translation {
    pub language: Language,
    /// The code as it was sent, under a heading that says it was not run.
    pub code: String,
    /// Always false.
    pub executed: bool,
}

impl Translation {
    pub fn new(language: Language, execution: &str, code: &str) -> Self {
        let heading = [
            format!("{} translation of the Python in execution {execution}", language.title()),
            "This code was not run, and any numbers in it are not results".into(),
        ];
        let heading: String = heading.iter().map(|sentence| language.comment(sentence)).collect();
        Self { language, code: format!("{heading}\n{code}"), executed: false }
    }
}
