//! Writes and reads the cells of CSV files, which may pass through a spreadsheet between export and import. A leading
//! `'` protects text that would otherwise be misread, and marks that text to be taken literally.

use std::borrow::Cow;

/// The labels that spreadsheets give to a row of totals.
const TOTALS: [&str; 8] = ["total", "totals", "subtotal", "sum", "summe", "gesamt", "totaal", "totale"];

/// The kind of text in a column. The kind decides which cells `damage` reports as damaged.
#[derive(Clone, Copy)]
pub enum Content {
    Key,
    /// An identifier that must match another program's copy letter for letter, such as an account's name.
    Name,
    Other,
}

impl Content {
    pub fn of(column: &str) -> Self {
        match column {
            "license_key" => Self::Key,
            "account" | "installation_id" => Self::Name,
            _ => Self::Other,
        }
    }
}

/// Returns the cell to export for `text`. A leading `'` is added if a spreadsheet would run the text as a formula, or
/// if the function `read` would alter the text, treat it as null or refuse it as damaged.
pub fn write(text: &str, content: Content) -> Cow<'_, str> {
    if needs_quote(text, content) { format!("'{text}").into() } else { text.into() }
}

/// Returns a cell's value, or `None` if the cell is empty or null. If a spreadsheet or another tool has damaged the
/// cell, the error describes the damage.
pub fn read(cell: &str, content: Content) -> Result<Option<&str>, String> {
    // Unwrap a cell of the form `="text"` or `"text"`. Some tools write `="0042"` to keep a spreadsheet from dropping
    // the leading zeros. Plain quotes remain when the CSV has a space before the opening quote, as in `a, "b"`, because
    // the CSV reader then treats the quotes as part of the text.
    let wrapped = cell.strip_prefix("=\"").or(cell.strip_prefix('"')).and_then(|rest| rest.strip_suffix('"'));
    let text = wrapped.unwrap_or(cell);
    if let Some(meant) = text.strip_prefix('\'').filter(|rest| needs_quote(rest, content)) {
        return Ok(Some(meant));
    }
    match damage(text, content) {
        Some(damage) => Err(format!("{damage}, or put ' before a value that is meant")),
        None => Ok(Some(text).filter(|text| !text.is_empty() && !is_null(text))),
    }
}

fn needs_quote(text: &str, content: Content) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r', '\'', '"']) || is_null(text) || damage(text, content).is_some()
}

/// Returns the likely cause and the fix if a spreadsheet or another tool seems to have damaged the text.
fn damage(text: &str, content: Content) -> Option<&'static str> {
    Some(match content {
        _ if is_error(text) => "is a spreadsheet's error; mend the formula",
        _ if is_rounded(text) => "has been rounded by a spreadsheet; export again with that column as text",
        Content::Key | Content::Name if text.starts_with(['\'', '"', '`']) => {
            "starts with a quote that is not CSV's; export again as CSV"
        }
        Content::Key if TOTALS.contains(&text.trim_end_matches(':').to_lowercase().as_str()) => {
            "is the label of a row of totals; delete the row"
        }
        Content::Name if is_formatted_number(text) => {
            "has been rewritten by a tool, as a formatted number; export again with that column as text"
        }
        Content::Name if is_escaped(text) => {
            "has been rewritten by a tool, with a backslash or an HTML entity; export again without escaping"
        }
        Content::Name if is_typeset(text) => {
            "has been rewritten by a tool, with a curly quote, long dash, no-break space or detached accent; retype it"
        }
        _ => return None,
    })
}

/// Returns whether `text` is a number that is written with separators or with digits outside ASCII, such as `4711.0`,
/// `4,712` or `4 712`.
fn is_formatted_number(text: &str) -> bool {
    let is_separator = |c: char| c.is_whitespace() || ".,'’".contains(c);
    text.split(is_separator).all(|group| !group.is_empty() && group.chars().all(char::is_numeric))
        && !text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `text` looks escaped by PHP's `addslashes` or `htmlspecialchars`. A single backslash, as in
/// `CORP\bob`, does not count.
fn is_escaped(text: &str) -> bool {
    [r"\'", r#"\""#, r"\\", "&amp;", "&quot;", "&apos;", "&lt;", "&gt;", "&#"]
        .iter()
        .any(|escape| text.contains(escape))
}

/// Returns whether `text` has a curly quote, a long dash, a no-break space, or an accent that is encoded separately
/// from its letter. Word processors, web pages and macOS substitute these for characters that look the same, so the
/// text may no longer match the original.
fn is_typeset(text: &str) -> bool {
    text.contains(['‘', '’', '“', '”', '–', '—', '\u{a0}', '\u{202f}']) || !unicode_normalization::is_nfc(text)
}

fn is_null(text: &str) -> bool {
    text.eq_ignore_ascii_case("null") || text == "\\N"
}

/// Returns whether `text` is a spreadsheet's error value. Excel translates its errors, but normally writes them as `#`
/// and capitals, as in `#N/A`, `#WERT!` or `#Н/Д`. LibreOffice also writes numbered errors, such as `Err:502`.
fn is_error(text: &str) -> bool {
    let numbered = text.split_once(':').is_some_and(|(word, code)| {
        matches!(word.trim_end(), "Err" | "Fehler" | "Fout" | "Błąd" | "Ошибка") && code.parse::<u16>().is_ok()
    });
    let is_capitals = |name: &str| !name.is_empty() && !name.contains(|c: char| c.is_lowercase() || c.is_ascii_digit());
    numbered || text.strip_prefix('#').is_some_and(|name| is_capitals(name.trim_end_matches(['0', '!'])))
}

fn is_rounded(text: &str) -> bool {
    // Spreadsheets round a long number and write it in scientific notation, as in `1.2E+15`. Text such as `12e45` has
    // no plus sign or decimal separator, and does not count as rounded, because it may be a hexadecimal id.
    text.contains(['E', 'e']) && text.contains(['+', '.', ',']) && text.replace(',', ".").parse::<f64>().is_ok()
}
