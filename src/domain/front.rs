//! The other products' protocols that the service can speak.

/// One that `TALLYBOX_COMPAT` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Front {
    #[strum(serialize = "e2b")]
    E2b,
    Jupyter,
    Dify,
}
