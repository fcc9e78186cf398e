//! The state of one pass over some code. `statements` and `expressions` hold its steps.

use std::{collections::HashMap, sync::Arc};

use tree_sitter::Node;

use super::{
    constants::Constants,
    held::{Constant, Held, Kind},
};

const MAX_DEPTH: usize = 100;
/// How many constants may be passed on in all. `a = a + a` doubles them.
const FUEL: usize = 300_000;

/// What a call of a function that the code defines amounts to.
#[derive(Clone)]
pub struct Function {
    pub parameters: Vec<Arc<str>>,
    pub returned: Held,
    pub shown: Held,
}

#[derive(Clone, Default)]
pub struct Namespace {
    pub variables: HashMap<String, Held>,
    pub functions: HashMap<String, Arc<Function>>,
}

/// The body of the module or of a function.
#[derive(Default)]
pub struct Frame {
    pub shown: Vec<Constant>,
    pub returned: Vec<Constant>,
    /// What its variables were before it assigned them.
    pub shadowed: HashMap<String, Option<Held>>,
    pub is_function: bool,
    pub loops: usize,
    /// Within a branch, an assignment may not happen.
    pub branches: usize,
}

pub struct Walk<'a> {
    code: &'a str,
    pub names: &'a mut Namespace,
    pub frame: Frame,
    pub constants: Constants,
    depth: usize,
    fuel: usize,
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

impl<'a> Walk<'a> {
    pub fn new(code: &'a str, names: &'a mut Namespace) -> Self {
        Self { code, names, frame: Frame::default(), constants: Constants::default(), depth: 0, fuel: FUEL }
    }

    /// The code was too deep or too tangled to follow.
    pub fn has_given_up(&self) -> bool {
        self.fuel == 0
    }

    pub fn text(&self, node: Node<'_>) -> &'a str {
        self.code.get(node.byte_range()).unwrap_or_default()
    }

    pub fn spend(&mut self, held: &Held) {
        self.fuel = self.fuel.saturating_sub(held.constants.len());
    }

    /// Takes a step into a node, within the bounds.
    pub fn descend(&mut self, step: impl FnOnce(&mut Self) -> Held) -> Held {
        self.fuel = if self.depth < MAX_DEPTH { self.fuel } else { 0 };
        if self.has_given_up() {
            return Held::default();
        }
        self.depth += 1;
        let held = step(self);
        self.depth -= 1;
        self.spend(&held);
        held
    }

    pub fn show(&mut self, held: Held) {
        self.frame.shown.extend(held.out_of(self.frame.loops).constants);
    }

    /// Its constants go into a calculation.
    pub fn consume(&mut self, held: &Held) {
        self.constants.settings.extend(held.numbers());
    }

    pub fn variable(&self, name: &str) -> Held {
        self.names.variables.get(name).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, held: Held) {
        self.spend(&held);
        let before = self.names.variables.insert(name.into(), held);
        self.frame.shadowed.entry(name.into()).or_insert(before);
    }

    /// Puts `added` into the collection that `name` holds.
    pub fn add_to(&mut self, name: &str, added: Held) {
        if !added.constants.is_empty() {
            let before = self.variable(name);
            self.set(name, Held::all(before.kind, [before, added.out_of(self.frame.loops)]));
        }
    }

    pub fn assign(&mut self, name: &str, held: Held) {
        let before = if self.frame.branches > 0 { self.variable(name) } else { Held::default() };
        let kind = if before.constants.is_empty() || before.kind == held.kind { held.kind } else { Kind::Unknown };
        self.set(name, Held::all(kind, [before, held]));
    }
}
