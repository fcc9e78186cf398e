//! What an empty console shows: three ways to get a first execution.

use maud::{Markup, html};

use super::{
    visit::{Visit, disabled_notice},
    widgets::{self, Icon},
};

const REQUEST: &str = r#"{"code": "sum(row[\"kg\"] for row in data) / len(data)",
       "data": [{"kg": 70}, {"kg": 73}]}"#;

pub fn steps(visit: &Visit) -> Markup {
    let key = match visit.service.access.has_administrator_key() {
        true => "  -H \"Authorization: Bearer $TALLYBOX_API_KEY\" \\\n",
        false => "",
    };
    let command = format!("curl {}/v1/exec \\\n{key}  -d '{REQUEST}'", visit.origin);
    html! {
        div.welcome {
            header {
                span.mark { (Icon::Tally) }
                h1 { "Nothing has run yet" }
                p.muted {
                    "Each time a model calculates, its code, its rows and its answer appear here, ready to be checked \
                     and replayed."
                }
            }
            (disabled_notice(visit))
            ol {
                li.card {
                    h2 { "Try it here" }
                    p.muted { "Drop in a CSV or JSON file, or take the example, and run some Python on it." }
                    a.button.primary href="/playground" { (Icon::Play) "Open the playground" }
                }
                li.card {
                    h2 { "Send a request" }
                    p.muted { "Run this in a terminal. The execution will show up on this page." }
                    div.snippet { pre.text tabindex="0" { (command) } (widgets::copy_button("the command", &command)) }
                }
                li.card {
                    h2 { "Connect your agent" }
                    p.muted {
                        "Store each query's rows in its conversation, and give the model the tool from "
                        code { "/v1/tools" } ", or point an MCP client at " code { (visit.origin) "/mcp" } "."
                    }
                    a.button href="/docs/" { "Read the API reference" }
                }
            }
        }
    }
}
