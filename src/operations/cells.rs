//! Text on its way to a spreadsheet and back. A leading `'` says that a cell is meant as it stands.

use std::borrow::Cow;

/// For `export`: guards what a spreadsheet would run, or `read` would take for something else.
pub fn write(text: &str) -> Cow<'_, str> {
    if needs_quote(text) { format!("'{text}").into() } else { text.into() }
}

/// Fails with what a spreadsheet has done to the cell.
pub fn read(cell: &str) -> Result<Option<&str>, &'static str> {
    // `="0042"` keeps a spreadsheet from dropping zeros. After ", " the CSV reader does not see a quote as one.
    let wrapped = cell.strip_prefix("=\"").or(cell.strip_prefix('"')).and_then(|rest| rest.strip_suffix('"'));
    match wrapped.unwrap_or(cell) {
        text if text.is_empty() || is_null(text) => Ok(None),
        text if is_error(text) => {
            Err("is a spreadsheet's error; mend the formula, or put ' before a value that is meant")
        }
        text if is_rounded(text) => Err("has been rounded by a spreadsheet; export again with that column as text"),
        text => Ok(Some(text.strip_prefix('\'').filter(|rest| needs_quote(rest)).unwrap_or(text))),
    }
}

fn needs_quote(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r', '\'', '"']) || is_null(text) || is_error(text) || is_rounded(text)
}

fn is_null(text: &str) -> bool {
    text.eq_ignore_ascii_case("null") || text == "\\N"
}

/// In every language Excel writes `#` and capitals, as in `#N/A`, `#WERT!` or `#Н/Д`. LibreOffice has `Err:502` too.
fn is_error(text: &str) -> bool {
    let numbered = text.split_once(':').is_some_and(|(word, code)| {
        matches!(word.trim_end(), "Err" | "Fehler" | "Fout" | "Błąd" | "Ошибка") && code.parse::<u16>().is_ok()
    });
    let is_capitals = |name: &str| !name.is_empty() && !name.contains(|c: char| c.is_lowercase() || c.is_ascii_digit());
    numbered || text.strip_prefix('#').is_some_and(|name| is_capitals(name.trim_end_matches(['0', '!'])))
}

fn is_rounded(text: &str) -> bool {
    // Without a sign or a point, it may be hexadecimal.
    text.contains(['E', 'e']) && text.contains(['+', '.', ',']) && text.replace(',', ".").parse::<f64>().is_ok()
}
