//! Prints tables for people and JSON for scripts. In tables, control characters are replaced by spaces, so that text
//! from stores and customers cannot steer a terminal.

use crate::operations::Page;
use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;
use std::io::{self, Write};

/// Prints a line as `println!` does. If the pipe is closed, this macro returns an error instead of panicking.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
    };
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> io::Result<()>) -> Result<()> {
        if self.json {
            say!("{}", serde_json::to_string_pretty(value)?)?;
        } else {
            for_people(value)?;
        }
        Ok(())
    }

    pub fn print_page<T: Serialize>(
        self,
        page: &Page<T>,
        none: &str,
        as_table: impl FnOnce(&[T]) -> io::Result<()>,
    ) -> Result<()> {
        self.print(page, |page| if page.data.is_empty() { say!("{none}") } else { as_table(&page.data) })?;
        Ok(more(page.next.as_deref())?)
    }
}

pub fn more(next: Option<&str>) -> io::Result<()> {
    next.map_or(Ok(()), |next| writeln!(io::stderr(), "This is only one page. There are more: add --after {next}"))
}

pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say!("{}", table.trim_fmt())
}

/// Prints names and values as a table, and leaves out each field that has no value.
pub fn fields<const N: usize>(fields: [(&str, Option<String>); N]) -> io::Result<()> {
    table(None, fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
}

pub fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

pub fn cell(value: Option<impl ToString>) -> String {
    text(value).unwrap_or_else(|| "-".to_owned())
}
