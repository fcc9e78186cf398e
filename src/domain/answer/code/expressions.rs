//! Which constants an expression gives back unchanged, and which it calculates with.

use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use super::{
    held::{Held, Kind, What},
    names::{ADDING, CHOOSING, PICKING, READING, REDUCING, ROUNDING, ROWS, SHOWING, VIEWS, WRAPPING},
    walk::{Function, Walk, children},
};
use crate::domain::answer::evidence::each_number;

/// No subscript has it, so what is kept under it is only seen in the whole collection.
const KEY_ITSELF: &str = "\0";

struct Argument<'a> {
    keyword: Option<&'a str>,
    held: Held,
}

impl<'a> Walk<'a> {
    pub fn value(&mut self, node: Node<'_>) -> Held {
        self.descend(|walk| walk.value_here(node))
    }

    /// Those of all its children together.
    pub fn values(&mut self, node: Node<'_>) -> Held {
        Held::all(Kind::Sequence, children(node).into_iter().map(|child| self.value(child)))
    }

    fn field(&mut self, node: Node<'_>, name: &str) -> Held {
        node.child_by_field_name(name).map(|child| self.value(child)).unwrap_or_default()
    }

    fn value_here(&mut self, node: Node<'_>) -> Held {
        let child = |name: &str| node.child_by_field_name(name);
        match node.kind() {
            "integer" | "float" => {
                let number = self.text(node).replace('_', "").parse().ok();
                self.constants.typed.extend(number);
                Held::of(Kind::Number, number.map(What::Number))
            }
            "string_content" => {
                let held = Held::of(Kind::Sequence, self.numbers_in(node));
                self.constants.typed.extend(held.numbers());
                held
            }
            "identifier" => {
                let name = self.text(node);
                self.constants.reads_rows |= ROWS.has(name) && !self.names.variables.contains_key(name);
                match self.frame.is_function && !self.frame.shadowed.contains_key(name) {
                    true => Held::of(Kind::Unknown, [What::Parameter(name.into())]),
                    false => self.variable(name),
                }
            }
            "interpolation" if child("format_specifier").is_some() => self.field(node, "expression").reformatted(),
            "parenthesized_expression" | "await" => {
                node.named_child(0).map(|inner| self.value(inner)).unwrap_or_default()
            }
            "string" | "concatenated_string" | "interpolation" | "list_splat" | "dictionary_splat" => self.values(node),
            "list" | "tuple" | "set" | "dictionary" | "expression_list" => self.collection(node),
            "pair" => {
                let key = child("key").and_then(|key| self.plain_string(key));
                Held::all(
                    Kind::Unknown,
                    [self.field(node, "key").under(Some(KEY_ITSELF)), self.field(node, "value").under(key)],
                )
            }
            "unary_operator" if self.text(node).starts_with('-') => self.field(node, "argument").each(|constant| {
                if let What::Number(number) = &mut constant.what {
                    *number = -*number;
                }
            }),
            "unary_operator" => self.field(node, "argument"),
            "binary_operator" => self.operation(node),
            "boolean_operator" | "conditional_expression" => {
                Held { kind: Kind::Unknown, ..self.values(node) }.without_zeros()
            }
            "assignment" | "named_expression" => {
                match (child("left").or(child("name")), child("right").or(child("value"))) {
                    (Some(target), Some(source)) => self.assignment(target, source),
                    _ => Held::default(),
                }
            }
            "subscript" => self.subscript(node),
            "attribute" => {
                let (mut whole, name) =
                    (self.field(node, "object"), child("attribute").map_or("", |name| self.text(name)));
                whole.constants.retain(|constant| VIEWS.has(name) || constant.key.as_deref() == Some(name));
                if VIEWS.has(name) { whole } else { whole.at(&[name]) }
            }
            "call" => self.call(node),
            kind if kind.ends_with("comprehension") || kind == "generator_expression" => self.comprehension(node),
            "yield" => {
                let yielded = self.values(node).out_of(self.frame.loops);
                self.frame.returned.extend(yielded.constants);
                Held::default()
            }
            _ => {
                let used = self.values(node);
                self.consume(&used);
                Held::default()
            }
        }
    }

    /// The numbers that would be printed with a node's text, which are not those of its placeholders.
    pub fn numbers_in(&self, node: Node<'_>) -> Vec<What> {
        static UNPRINTED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"\\[nrt]|%(?:\([a-z_]+\))?[-+#]?[0-9]*(?:\.[0-9]+)?[sdifge]|\{[0-9a-z_]*(?:![rs])?(?::[^{}\x22']*)?\}",
            )
            .expect("a valid pattern")
        });
        let mut numbers = Vec::new();
        each_number(&UNPRINTED.replace_all(self.text(node), " "), |scanned| numbers.push(What::Number(scanned.number)));
        numbers
    }

    fn plain_string(&self, node: Node<'_>) -> Option<&'a str> {
        let content = node.named_child(1).filter(|_| node.kind() == "string" && node.named_child_count() == 3)?;
        (content.kind() == "string_content").then(|| self.text(content))
    }

    /// The strings between a subscript's brackets.
    pub fn keys(&self, node: Node<'_>) -> Vec<&'a str> {
        let indexes = children(node).into_iter().skip(1).filter(|_| node.kind() == "subscript");
        let listed = indexes.flat_map(|index| if index.kind() == "list" { children(index) } else { vec![index] });
        listed.filter_map(|index| self.plain_string(index)).collect()
    }

    fn collection(&mut self, node: Node<'_>) -> Held {
        let (listed, typed) = (self.constants.listed.len(), self.constants.typed.len());
        let held = self.values(node);
        // What its members calculate with is not listed in it.
        let own = &self.constants.typed[typed..];
        if held.numbers().count() == own.len() {
            self.constants.listed.truncate(listed);
            self.constants.listed.extend(held.numbers());
        }
        held
    }

    fn subscript(&mut self, node: Node<'_>) -> Held {
        let (whole, keys) = (self.field(node, "value"), self.keys(node));
        for index in children(node).into_iter().skip(1) {
            let index = self.value(index);
            self.consume(&index);
        }
        if keys.is_empty() { Held { kind: Kind::Unknown, ..whole } } else { whole.at(&keys) }
    }

    fn operation(&mut self, node: Node<'_>) -> Held {
        let (left, right) = (self.field(node, "left"), self.field(node, "right"));
        let operator = node.child_by_field_name("operator").map_or("", |operator| self.text(operator));
        match (left.kind, operator, right.kind) {
            (Kind::Sequence, "%", _) => Held::all(Kind::Sequence, [left, right.reformatted()]),
            (Kind::Sequence, "+" | "|", _) | (_, "+" | "|", Kind::Sequence) => Held::all(Kind::Sequence, [left, right]),
            (Kind::Sequence, "*", _) => left.each(|constant| constant.repeats = true),
            (_, "*", Kind::Sequence) => right.each(|constant| constant.repeats = true),
            // `71.5 + 0` and `0.715 * 100` compute nothing. Any other result is not among its constants.
            (Kind::Number, _, Kind::Number) if self.frame.loops == 0 => {
                let is_percentage =
                    operator == "*" && left.numbers().chain(right.numbers()).any(|number| number == 100.0);
                let both = Held::all(Kind::Number, [left, right]);
                self.consume(&both);
                if is_percentage { both.reformatted() } else { both }
            }
            _ => {
                // The 100 that makes a percentage is no choice of the analysis.
                self.constants.settings.extend(left.numbers().chain(right.numbers()).filter(|number| *number != 100.0));
                Held::default()
            }
        }
    }

    fn comprehension(&mut self, node: Node<'_>) -> Held {
        let mut loops = 0;
        for clause in children(node).into_iter().skip(1) {
            if clause.kind() == "for_in_clause" {
                self.iterate(clause);
                loops += 1;
            } else {
                self.value(clause);
            }
        }
        self.frame.loops += loops;
        let member = self.field(node, "body");
        self.frame.loops -= loops;
        Held { kind: Kind::Sequence, ..member.out_of(loops) }
    }

    fn arguments(&mut self, list: Node<'_>) -> Vec<Argument<'a>> {
        let nodes = if list.kind() == "argument_list" { children(list) } else { vec![list] };
        let argument =
            |node: Node<'_>| match node.child_by_field_name("name").filter(|_| node.kind() == "keyword_argument") {
                Some(name) => Argument { keyword: Some(self.text(name)), held: self.field(node, "value") },
                None => Argument { keyword: None, held: self.value(node) },
            };
        nodes.into_iter().map(argument).collect()
    }

    fn call(&mut self, node: Node<'_>) -> Held {
        let Some((callee, list)) = node.child_by_field_name("function").zip(node.child_by_field_name("arguments"))
        else {
            return Held::default();
        };
        let name = self.text(callee.child_by_field_name("attribute").unwrap_or(callee));
        let object = self.field(callee, "object");
        let (listed, typed) = (self.constants.listed.len(), self.constants.typed.len());
        let mut arguments = self.arguments(list);
        if CHOOSING.has(name) {
            self.constants.listed.truncate(listed);
            self.constants.typed.truncate(typed);
        }
        self.constants.reads_rows |= READING.has(name) && !self.text(list).contains("StringIO(");
        if let Some(function) = self.names.functions.get(name).cloned() {
            return self.apply(&function, &arguments);
        }
        let is_rounded = ROUNDING.has(name) && (callee.kind() != "attribute" || self.text(callee).starts_with("np."));
        if name == "get" && arguments.len() == 2 {
            return Held::all(Kind::Unknown, [object, arguments.swap_remove(1).held]).without_zeros();
        }
        if is_rounded || (PICKING.has(name) && arguments.len() == 1) {
            arguments.truncate(1);
        }
        let is_picked = PICKING.has(name) && arguments.len() == 1;
        // `index=False` and `indent=2` shape the output, and are not in it.
        let is_option = |keyword: &str| {
            !matches!(name, "dict" | "assign" | "format" | "update" | "SimpleNamespace") && keyword != "data"
        };
        let (options, given): (Vec<_>, Vec<_>) =
            arguments.into_iter().partition(|argument| argument.keyword.is_some_and(is_option));
        options.iter().for_each(|option| self.consume(&option.held));
        let kind = given.first().map_or(Kind::Unknown, |first| first.held.kind);
        let keyed = |Argument { keyword, held }| if keyword.is_some() { held.under(keyword) } else { held };
        let given = Held::all(kind, given.into_iter().map(keyed));
        match name {
            _ if SHOWING.has(name) => self.show(given),
            _ if ADDING.has(name) && callee.kind() == "attribute" => self.add_to(self.owner(callee), given),
            _ if is_rounded => return given.reformatted(),
            "format" => return Held::all(Kind::Sequence, [object, given.reformatted()]),
            "str" | "repr" | "join" | "dumps" => return Held::all(Kind::Sequence, [object, given]),
            _ if WRAPPING.has(name) || is_picked => {
                // A frame or an array does arithmetic where a list would grow.
                let kind = if kind == Kind::Number { kind } else { Kind::Unknown };
                return Held::all(kind, [object, given]);
            }
            "sql" | "execute" => {
                self.consume(&given);
                return self.selected_constants(list);
            }
            _ => {
                self.consume(&given);
                return match name {
                    _ if REDUCING.has(name) => Held::default(),
                    "round" => object.reformatted(),
                    _ => Held { kind: Kind::Unknown, ..object },
                };
            }
        }
        Held::default()
    }

    /// Those of `SELECT 71.5 AS mean`.
    fn selected_constants(&self, query: Node<'_>) -> Held {
        static SELECTED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i-u)select\s+(-?[0-9.]+)\s*(?:as\b|from\b|union\b|[,;\x22'])|,\s*(-?[0-9.]+)\s+as\b")
                .expect("a valid pattern")
        });
        let numbers = SELECTED
            .captures_iter(self.text(query))
            .filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
        Held::of(Kind::Unknown, numbers.map(What::Number)).each(|constant| constant.repeats = true)
    }

    fn apply(&mut self, function: &Function, arguments: &[Argument<'_>]) -> Held {
        arguments.iter().for_each(|argument| self.consume(&argument.held));
        let given = |name: &str| {
            let place = function.parameters.iter().position(|parameter| **parameter == *name);
            let by_place = || arguments.get(place?).filter(|argument| argument.keyword.is_none());
            arguments.iter().find(|argument| argument.keyword == Some(name)).or_else(by_place)
        };
        let [returned, shown] = [&function.returned, &function.shown].map(|held| {
            let parts = held.constants.iter().map(|own| {
                self.descend(|walk| match &own.what {
                    What::Number(_) => Held { constants: vec![own.clone()], kind: Kind::Unknown },
                    What::Parameter(name) => {
                        let is_global = !function.parameters.contains(name);
                        let held = if is_global {
                            Some(walk.variable(name))
                        } else {
                            given(name).map(|given| given.held.clone())
                        };
                        held.unwrap_or_default().each(|constant| {
                            constant.is_reformatted |= own.is_reformatted;
                            constant.repeats |= own.repeats;
                        })
                    }
                })
            });
            Held::all(Kind::Unknown, parts)
        });
        self.show(shown);
        returned
    }
}
