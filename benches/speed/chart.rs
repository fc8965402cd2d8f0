//! A pair of bars for each row that has a reference, each pair on a scale of its own.

use crate::report::Row;

const LONGEST_BAR: f64 = 420.0;
const ROW_HEIGHT: usize = 68;
// Middle tones on no background, which read on a light page and on a dark one.
const BLUE: &str = "#2f81f7";
const GREY: &str = "#79828c";

pub fn svg(rows: &[Row]) -> String {
    let pairs = Vec::from_iter(rows.iter().filter_map(|row| Some((row, row.reference?))));
    let height = pairs.len() * ROW_HEIGHT;
    let groups = String::from_iter(pairs.into_iter().enumerate().map(|(place, (row, (name, reference)))| {
        let bar = |top: usize, colour: &str, name: &str, figure: f64| {
            let width = (LONGEST_BAR * figure / row.figure.max(reference)).max(1.0);
            format!(
                r#"<g fill="{colour}"><rect y="{top}" width="{width:.0}" height="15" rx="2"/><text x="{:.0}" y="{}">{name}: {}</text></g>"#,
                width + 8.0,
                top + 12,
                row.amount(figure),
            )
        };
        format!(
            "<g transform=\"translate(8 {})\"><text y=\"16\" font-weight=\"bold\">{}</text>{}{}</g>\n",
            place * ROW_HEIGHT,
            row.what.replace('`', ""),
            bar(23, BLUE, "entitled", row.figure),
            bar(41, GREY, name, reference),
        )
    }));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" viewBox="0 0 760 {height}" role="img" font-family="sans-serif" font-size="13" fill="{GREY}">
<title>entitled beside its references</title>
{groups}</svg>
"#
    )
}
