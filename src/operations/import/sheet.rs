//! Reads a table one row at a time, in the forms that spreadsheets, phpMyAdmin and `wp db query` write.

use super::BadFile;
use super::lines::Lines;
use crate::operations::cells::{self, Content};
use crate::operations::{Result, invalid};
use csv::ByteRecord;
use std::io::Read;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
const HEADER_WITHIN_LINES: i64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    LicenseKey,
    StoreLicenseId,
    SubscriptionId,
    Store,
    Account,
    ClientDomain,
    InstallationId,
    Transfer,
    HasSubscription,
    LicenseIdConfirmed,
    SubscriptionIdConfirmed,
    Entitlements,
}

impl Column {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }
}

/// The header names that identify each column. The first name is the standard one. The other names are alternatives,
/// which are tried in order if the file does not have the standard name.
const NAMES: [(Column, &[&str]); 12] = [
    (Column::LicenseKey, &["license_key", "licence_key", "key"]),
    (Column::StoreLicenseId, &["license_id", "licence_id", "id"]),
    (Column::SubscriptionId, &["subscription_id"]),
    (Column::Store, &["store"]),
    (Column::Account, &["account"]),
    (Column::ClientDomain, &["client_domain"]),
    (Column::InstallationId, &["installation_id"]),
    (Column::Transfer, &["transfer"]),
    (Column::HasSubscription, &["has_subscription"]),
    (Column::LicenseIdConfirmed, &["license_id_confirmed"]),
    (Column::SubscriptionIdConfirmed, &["subscription_id_confirmed"]),
    (Column::Entitlements, &["entitlements"]),
];

pub struct Sheet<R> {
    csv: csv::Reader<Lines<R>>,
    header: Header,
    record: ByteRecord,
    pub ignored: Vec<String>,
}

struct Header {
    record: ByteRecord,
    separator: u8,
    /// For each entry of `NAMES`, the position of that column in the file, if the file has the column.
    places: [Option<usize>; NAMES.len()],
}

pub struct SheetRow<'a> {
    pub line: i64,
    record: &'a ByteRecord,
    header: &'a Header,
    /// The row's text before CSV parsing, with its quotes and separators. Each line ending has been replaced by `\n`.
    text: &'a [u8],
    has_line_end: bool,
}

impl<R: Read> Sheet<R> {
    pub fn open(file: R) -> anyhow::Result<Self> {
        let mut lines = Lines::new(file);
        let header = Header::find(&mut lines)?;
        let unused = header
            .record
            .iter()
            .enumerate()
            .filter(|(place, name)| !name.is_empty() && !header.places.contains(&Some(*place)));
        let ignored = unused.map(|(_, name)| String::from_utf8_lossy(name).into_owned()).collect();
        Ok(Self { csv: reader(header.separator).from_reader(lines), header, record: ByteRecord::new(), ignored })
    }

    pub fn has(&self, column: Column) -> bool {
        self.header.places[column as usize].is_some()
    }

    /// Returns the next row of data. Blank rows and repeats of the header are skipped. So are the border lines and the
    /// closing row count that `mysql` or `psql` prints with a table.
    pub fn next_row(&mut self) -> anyhow::Result<Option<SheetRow<'_>>> {
        loop {
            self.csv.get_mut().begin_row();
            let read = self.csv.read_byte_record(&mut self.record);
            let line = self.csv.get_ref().row_line.unwrap_or(0);
            if !read.map_err(|error| BadFile::at(line, error))? {
                return Ok(None);
            }
            let decoration = self.record.as_slice().iter().all(|byte| b"+-=:` \t\n".contains(byte))
                || self.record.len() == 1 && is_row_count(&self.record);
            if !decoration && !self.record.iter().map(<[u8]>::trim_ascii).eq(&self.header.record) {
                let Lines { row: text, cut_short, .. } = self.csv.get_ref();
                return Ok(Some(SheetRow {
                    line,
                    record: &self.record,
                    header: &self.header,
                    text,
                    has_line_end: !cut_short,
                }));
            }
        }
    }
}

fn reader(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

/// Returns whether `record` is the row count that `mysql` or `psql` prints below a table. Examples are
/// `2 rows in set (0.00 sec)` and `(2 rows)`.
fn is_row_count(record: &ByteRecord) -> bool {
    let text = String::from_utf8_lossy(record.as_slice());
    let Some((count, words)) = text.trim().trim_start_matches('(').split_once(' ') else { return false };
    count.parse::<u64>().is_ok()
        && ["row in set", "rows in set", "row)", "rows)"].iter().any(|phrase| words.starts_with(phrase))
}

impl Header {
    /// Finds and returns the header, skipping any lines above it, such as a title or PHP's notices.
    fn find(lines: &mut Lines<impl Read>) -> anyhow::Result<Self> {
        let (mut is_blank, mut first_code_line) = (true, None);
        while lines.line < HEADER_WITHIN_LINES {
            let line = lines.next_line().map_err(|error| BadFile::at(lines.line.max(1), error))?;
            if line.is_empty() {
                break;
            }
            is_blank &= line.trim_ascii().is_empty();
            let header = Self::read(&line, lines.line)?;
            if line.to_ascii_uppercase().starts_with(b"INSERT INTO ") || header.as_ref().is_some_and(Self::is_code) {
                first_code_line.get_or_insert(lines.line);
            } else if let Some(header) = header {
                return Ok(header);
            }
        }
        let advice = "save a CSV or TSV with a first line such as license_key,license_id";
        let problem = if first_code_line.is_some() {
            format!("is SQL or other code, not the header of a table; {advice}")
        } else if lines.line >= HEADER_WITHIN_LINES {
            format!("no header names a license_key column in the first {HEADER_WITHIN_LINES} lines; {advice}")
        } else if is_blank {
            "the file is empty; see whether the export that wrote it failed".to_owned()
        } else {
            format!("no header names a license_key column; SQL, JSON and workbooks are not read, so {advice}")
        };
        Err(BadFile::at(first_code_line.unwrap_or(1), problem).into())
    }

    /// Returns whether this line only looks like a header, and is really code such as
    /// `INSERT INTO t (id, license_key, status)`. Splitting such code at its commas leaves a cell that opens a bracket
    /// without closing it, here `INSERT INTO t (id`. The function looks for a cell of that kind.
    fn is_code(&self) -> bool {
        let count = |name: &[u8], brackets: &[u8]| name.iter().filter(|byte| brackets.contains(byte)).count();
        self.record.iter().any(|name| count(name, b"([{") > count(name, b")]}"))
    }

    /// Reads a line as a header, trying each separator. Returns `None` if no separator yields a column for the key.
    fn read(line: &[u8], number: i64) -> anyhow::Result<Option<Self>> {
        let letters = |name: &[u8]| {
            name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect::<Vec<_>>()
        };
        let splits = SEPARATORS.into_iter().filter_map(|separator| {
            let record = reader(separator).trim(csv::Trim::All).from_reader(line).into_byte_records().next()?.ok()?;
            let names: Vec<_> = record.iter().map(letters).collect();
            let place = |spellings: &[&str]| {
                spellings
                    .iter()
                    .find_map(|spelling| names.iter().position(|name| *name == letters(spelling.as_bytes())))
            };
            let places = NAMES.map(|(_, spellings)| place(spellings));
            places[Column::LicenseKey as usize].map(|_| (Self { record, separator, places }, names))
        });
        // Choose the separator that splits the line into the most columns. On a tie `max_by_key` picks the last
        // candidate, so the order is reversed to let the comma, which is first in `SEPARATORS`, win. A file with a
        // single column is thus read as comma-separated.
        let Some((header, names)) = splits.rev().max_by_key(|(header, _)| header.record.len()) else { return Ok(None) };
        let twice = |place: &usize| names.iter().filter(|name| **name == names[*place]).count() > 1;
        match NAMES.iter().zip(&header.places).find(|(_, place)| place.as_ref().is_some_and(twice)) {
            Some(((_, spellings), _)) => {
                Err(BadFile::at(number, format!("two columns stand for {}; rename or delete one", spellings[0])).into())
            }
            None => Ok(Some(header)),
        }
    }
}

impl SheetRow<'_> {
    /// Refuses a row that is damaged in one of two ways. Either a quote is never closed, so that one cell has swallowed
    /// the following lines. Or the file seems to be cut off, because its last row has too few cells and no line ending.
    pub fn check_whole(&self) -> Result<()> {
        let problem = if self.record.iter().any(|cell| cell.contains(&b'\n') && !self.quotes_properly(cell)) {
            "has a quote that is never closed; close or remove it, or export the file again if it was cut off"
        } else if self.record.len() < self.header.record.len() && !self.has_line_end {
            "is short and ends the file without a line end; export the file again, or end the line if it is whole"
        } else {
            return Ok(());
        };
        Err(invalid("the row", problem))
    }

    /// Refuses a row that ends before the key's column, or that has text beyond the header's last column. The values of
    /// such a row may be in the wrong columns.
    pub fn check_width(&self) -> Result<()> {
        if self.header.places[Column::LicenseKey as usize] >= Some(self.record.len()) {
            return Err(invalid(
                "the row",
                "ends before the key's column; delete any text that is not part of the table",
            ));
        }
        if self.record.iter().skip(self.header.record.len()).all(|cell| cell.trim_ascii().is_empty()) {
            return Ok(());
        }
        Err(invalid("the row", "has more cells than the header; put quotes around any cell that holds the separator"))
    }

    /// Returns whether `cell` appears in the row's raw text between its own opening and closing quotes. The CSV reader
    /// does not check this. If a closing quote is missing, the reader silently takes the end of the file, or an opening
    /// quote in a later row, as the end of the quoted text.
    fn quotes_properly(&self, cell: &[u8]) -> bool {
        let quoted = format!("\"{}\"", String::from_utf8_lossy(cell).replace('"', "\"\""));
        String::from_utf8_lossy(self.text).contains(&quoted)
    }

    pub fn cell(&self, column: Column) -> Result<Option<&str>> {
        let bytes = self.header.places[column as usize].and_then(|place| self.record.get(place)).unwrap_or_default();
        let refusal = |problem| invalid(column.name(), problem);
        let text = str::from_utf8(bytes).map_err(|_| refusal("is not UTF-8; save the file as \"CSV UTF-8\""))?;
        if text.contains(r"\\") && (self.header.separator == b'\t' || self.header.record.len() == 1) {
            return Err(refusal("has two backslashes, which is how mysql writes one; export with --raw, or as CSV"));
        }
        cells::read(text.trim(), Content::of(column.name())).map_err(|problem| invalid(column.name(), problem))
    }
}
