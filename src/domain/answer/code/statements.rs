//! How statements move constants between variables.

use std::sync::Arc;

use tree_sitter::Node;

use super::{
    held::{Held, Kind, What},
    walk::{Function, Walk, children},
};

impl<'a> Walk<'a> {
    /// Runs a statement, and gives its value if it is an expression.
    pub fn run(&mut self, node: Node<'_>) -> Held {
        self.descend(|walk| walk.run_here(node))
    }

    fn run_here(&mut self, node: Node<'_>) -> Held {
        let field = |name: &str| node.child_by_field_name(name);
        match node.kind() {
            "module" => {
                // A function may call one that is defined below it.
                let functions = children(node).into_iter().filter(|child| child.kind() == "function_definition");
                functions.rev().for_each(|function| drop(self.run(function)));
                return children(node).into_iter().fold(Held::default(), |_, child| self.run(child));
            }
            "expression_statement" => {
                return Held::all(Kind::Unknown, children(node).into_iter().map(|child| self.run(child)));
            }
            "assignment" => drop(self.value(node)),
            "augmented_assignment" => self.augment(node),
            "function_definition" => self.define(node),
            "return_statement" => {
                let returned = self.values(node);
                self.frame.returned.extend(returned.constants);
            }
            "for_statement" | "while_statement" => {
                self.iterate(node);
                self.frame.loops += 1;
                self.run_branches(["condition", "body"].into_iter().filter_map(field));
                self.frame.loops -= 1;
                self.run_branches(field("alternative"));
            }
            "if_statement" | "try_statement" | "match_statement" => self.run_branches(children(node)),
            "import_statement" | "import_from_statement" | "assert_statement" | "raise_statement" => {}
            // What could not be parsed may do anything with its numbers.
            "ERROR" => self.show(Held::of(Kind::Unknown, self.numbers_in(node))),
            kind if ["block", "_statement", "_clause", "_definition"].iter().any(|ending| kind.ends_with(ending)) => {
                children(node).into_iter().for_each(|child| drop(self.run(child)));
            }
            _ => return self.value(node),
        }
        Held::default()
    }

    fn run_branches<'t>(&mut self, nodes: impl IntoIterator<Item = Node<'t>>) {
        self.frame.branches += 1;
        nodes.into_iter().for_each(|node| drop(self.run(node)));
        self.frame.branches -= 1;
    }

    /// Binds the variables of a `for`.
    pub fn iterate(&mut self, node: Node<'_>) {
        if let Some((target, source)) = node.child_by_field_name("left").zip(node.child_by_field_name("right")) {
            let members = self.value(source).each(|constant| constant.is_iterated = true);
            let branches = std::mem::take(&mut self.frame.branches);
            self.bind(target, Held { kind: Kind::Unknown, ..members });
            self.frame.branches = branches;
        }
    }

    /// An assignment, and the value that it assigns.
    pub fn assignment(&mut self, target: Node<'_>, source: Node<'_>) -> Held {
        let (targets, sources) = (children(target), children(source));
        let is_pairwise = target.kind().contains("pattern") && matches!(source.kind(), "expression_list" | "tuple");
        if is_pairwise && targets.len() == sources.len() {
            let values: Vec<_> = sources.into_iter().map(|source| self.value(source)).collect();
            targets.into_iter().zip(values).for_each(|(target, held)| self.bind(target, held));
            return Held::default();
        }
        let held = self.value(source);
        if source.child_by_field_name("left").is_some_and(|first| self.text(first) == self.text(target))
            && target.kind() == "identifier"
        {
            // After `n = n + 1`, wherever it stands, `n` is being computed.
            self.set(self.text(target), held.clone());
        } else {
            self.bind(target, held.clone());
        }
        held
    }

    fn bind(&mut self, target: Node<'_>, held: Held) {
        self.descend(|walk| {
            match target.kind() {
                "identifier" => walk.assign(walk.text(target), held),
                "subscript" | "attribute" => {
                    let key = target.child_by_field_name("attribute").map(|name| walk.text(name));
                    let key = key.or(walk.keys(target).last().copied());
                    walk.value(target);
                    walk.add_to(walk.owner(target), held.under(key));
                }
                _ => children(target).into_iter().for_each(|part| walk.bind(part, held.clone())),
            }
            Held::default()
        });
    }

    /// Text and lists grow, while a number that is added to is being computed.
    fn augment(&mut self, node: Node<'_>) {
        let Some((target, source)) = node.child_by_field_name("left").zip(node.child_by_field_name("right")) else {
            return;
        };
        let (name, added) = (self.owner(target), self.value(source));
        if added.kind == Kind::Sequence {
            self.add_to(name, added);
        } else if self.names.variables.contains_key(name) {
            self.consume(&added);
            let (keys, mut rest) = (self.keys(target), self.variable(name));
            rest.constants
                .retain(|constant| constant.key.as_deref().is_some_and(|key| !keys.is_empty() && !keys.contains(&key)));
            self.set(name, Held { kind: Kind::Unknown, ..rest });
        }
    }

    /// The variable of which `a.b[0]` is a part.
    pub fn owner(&self, mut node: Node<'_>) -> &'a str {
        while let Some(whole) = node.child_by_field_name("value").or(node.child_by_field_name("object")) {
            node = whole;
        }
        self.text(node)
    }

    fn define(&mut self, node: Node<'_>) {
        let outer = std::mem::take(&mut self.frame);
        self.frame.is_function = true;
        let mut parameters = Vec::new();
        for parameter in node.child_by_field_name("parameters").map(children).unwrap_or_default() {
            let name = Arc::<str>::from(self.text(parameter.named_child(0).unwrap_or(parameter)));
            let default = parameter.child_by_field_name("value").map(|value| self.value(value)).unwrap_or_default();
            self.set(
                &name,
                Held::all(Kind::Unknown, [default, Held::of(Kind::Unknown, [What::Parameter(name.clone())])]),
            );
            parameters.extend(Some(name).filter(|name| !matches!(&**name, "self" | "cls")));
        }
        node.child_by_field_name("body").into_iter().for_each(|body| drop(self.run(body)));
        let own = std::mem::replace(&mut self.frame, outer);
        for (name, before) in own.shadowed {
            match before {
                Some(before) => self.names.variables.insert(name, before),
                None => self.names.variables.remove(&name),
            };
        }
        let [returned, shown] = [own.returned, own.shown].map(|constants| Held { constants, kind: Kind::Unknown });
        if let Some(name) = node.child_by_field_name("name") {
            self.names.functions.insert(self.text(name).into(), Arc::new(Function { parameters, returned, shown }));
        }
    }
}
