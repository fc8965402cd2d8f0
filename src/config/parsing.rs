//! Parses the configuration's TOML, and rewords the parser's errors so that an operator can act on them.

use super::file::File;
use super::{Wrong, wrong};

/// Parses the text of a configuration file. An error gives the number of the wrong line but does not quote the line,
/// because the line may hold a password.
pub fn parse(text: &str) -> Result<File, Wrong> {
    let line_number = |error: &toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count()
    };
    let document = toml::Deserializer::parse(text).map_err(|error| {
        let number = line_number(&error);
        let line = text.trim_start_matches('\u{feff}').lines().nth(number - 1).unwrap_or_default();
        wrong(format!("line {number}"), format!("is not TOML: {}", syntax_problem(line, error.message())))
    })?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let setting = format!("{} (line {})", error.path(), line_number(error.inner()));
        wrong(setting, value_problem(error.inner().message()))
    })
}

fn syntax_problem(line: &str, message: &str) -> String {
    // Look for a non-ASCII character that may have caused the error. Skip quoted text and comments, because such
    // characters are allowed there.
    let unquoted = String::from_iter(line.split(['"', '\'']).step_by(2));
    let syntax = unquoted.split('#').next().unwrap_or_default();
    let stray = match syntax.chars().find(|character| !character.is_ascii()) {
        Some('\u{a0}' | '\u{202f}') => "a no-break space".to_owned(),
        Some('‘' | '’' | '“' | '”' | '„') => "a curly quote".to_owned(),
        Some(other) => format!("the character U+{:04X} outside quotes", u32::from(other)),
        None if line.split_once('=').is_some_and(|(_, value)| is_blank(value)) => {
            return "the setting has no value; write one after the =, or remove the line".to_owned();
        }
        None => return message.to_owned(),
    };
    format!("it has {stray}, as text from a web page often does; type the line again")
}

fn is_blank(value: &str) -> bool {
    matches!(value.trim_start().chars().next(), None | Some('#'))
}

/// Rewords Serde's message about a wrong type, because that message names a Rust type and quotes the value, which may
/// be a secret.
fn value_problem(message: &str) -> String {
    let mismatch = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let Some((found, expected)) = mismatch.and_then(|text| text.rsplit_once(", expected ")) else {
        return message.to_owned();
    };
    let wanted = match expected {
        "usize" | "u32" | "i32" if found.starts_with("integer") => return "is negative or too large".to_owned(),
        "usize" | "u32" | "i32" => "a whole number without quotes, like 12",
        "f64" => "a number without quotes, like 5 or 0.5",
        "a boolean" => "true or false, without quotes",
        "a string" | "path string" => "text in quotes",
        "a sequence" => "a list in brackets, like [\"one\", \"two\"]",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table, with its settings under a [heading]",
        other => other,
    };
    if found == "string \"\"" { format!("is empty; write {wanted}") } else { format!("must be {wanted}") }
}
