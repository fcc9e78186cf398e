//! The constants that a Python value may hold as they were typed.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum What {
    Number(f64),
    /// Whatever this name stands for when the function that is being defined is called.
    Parameter(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Constant {
    pub what: What,
    /// The key or column under which it is kept, if that is known.
    pub key: Option<Arc<str>>,
    /// It may have been rounded, or turned into a percentage.
    pub is_reformatted: bool,
    /// A loop takes it from a list, so that it comes round once.
    pub is_iterated: bool,
    /// It may occur any number of times.
    pub repeats: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A number that is made of constants alone.
    Number,
    /// Text or a collection.
    Sequence,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Held {
    pub constants: Vec<Constant>,
    pub kind: Kind,
}

impl Held {
    pub fn of(kind: Kind, whats: impl IntoIterator<Item = What>) -> Self {
        let constant = |what| Constant { what, key: None, is_reformatted: false, is_iterated: false, repeats: false };
        Self { constants: whats.into_iter().map(constant).collect(), kind }
    }

    pub fn all(kind: Kind, parts: impl IntoIterator<Item = Self>) -> Self {
        Self { constants: parts.into_iter().flat_map(|part| part.constants).collect(), kind }
    }

    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.constants.iter().filter_map(|constant| match constant.what {
            What::Number(number) => Some(number),
            What::Parameter(_) => None,
        })
    }

    pub fn each(mut self, change: impl FnMut(&mut Constant)) -> Self {
        self.constants.iter_mut().for_each(change);
        self
    }

    pub fn reformatted(self) -> Self {
        self.each(|constant| constant.is_reformatted = true)
    }

    /// In `total / n if n else 0`, the 0 is for a case that seldom comes.
    pub fn without_zeros(mut self) -> Self {
        self.constants.retain(|constant| !matches!(constant.what, What::Number(0.0)));
        self
    }

    pub fn under(self, key: Option<&str>) -> Self {
        let key = key.map(Arc::from);
        self.each(|constant| constant.key.clone_from(&key))
    }

    /// What may be found under one of `keys`.
    pub fn at(mut self, keys: &[&str]) -> Self {
        self.constants.retain(|constant| constant.key.as_deref().is_none_or(|key| keys.contains(&key)));
        Self { kind: Kind::Unknown, ..self.under(None) }
    }

    /// As it leaves the body of so many nested `loops`.
    pub fn out_of(self, loops: usize) -> Self {
        self.each(|constant| {
            constant.repeats |= loops > usize::from(constant.is_iterated);
            constant.is_iterated = false;
        })
    }
}
