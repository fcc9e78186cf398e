//! The form in which code is typed. `assets/editor.js` gives it line numbers and keys.

use maud::{Markup, html};

use super::widgets::Icon;

/// `options` stand beside its button.
pub fn form(code: &str, options: Markup) -> Markup {
    html! {
        form #editor .card {
            header {
                h2 { label for="source" { "Python" } }
                span #keys .aside {
                    kbd { "Ctrl" } " " kbd { "Enter" } " runs · " kbd { "Esc" } " frees " kbd { "Tab" }
                }
            }
            div.editor {
                pre #gutter aria-hidden="true" {}
                // A parser drops one line feed at the start of this element.
                textarea #source required wrap="off" spellcheck="false" autocapitalize="off" autocomplete="off"
                    aria-describedby="keys" placeholder="result = sum(range(101))" { "\n" (code) }
            }
            footer { (options) button #run .button.primary { (Icon::Play) "Run" } }
        }
    }
}
