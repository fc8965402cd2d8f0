//! A table as spreadsheets, phpMyAdmin and `wp db query` write it, read one row at a time.

use super::BadFile;
use crate::operations::export::{is_null, unquote};
use crate::operations::{Result, invalid};
use csv::ByteRecord;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{self, BufRead, BufReader, Read};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
const HEADER_WITHIN_LINES: i64 = 50;
const MAX_ROW_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    LicenseKey,
    LicenseId,
    SubscriptionId,
    Store,
    Account,
    ClientDomain,
    InstallationId,
    Transfer,
    HasSubscription,
}

impl Column {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }
}

/// Each column's name, then the headers that stand for it when that name is absent.
const NAMES: [(Column, &[&str]); 9] = [
    (Column::LicenseKey, &["license_key", "licence_key", "key"]),
    (Column::LicenseId, &["license_id", "licence_id", "id"]),
    (Column::SubscriptionId, &["subscription_id"]),
    (Column::Store, &["store"]),
    (Column::Account, &["account"]),
    (Column::ClientDomain, &["client_domain"]),
    (Column::InstallationId, &["installation_id"]),
    (Column::Transfer, &["transfer"]),
    (Column::HasSubscription, &["has_subscription"]),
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
    /// The place of each of `NAMES`.
    places: [Option<usize>; NAMES.len()],
}

pub struct Row<'a> {
    pub line: i64,
    record: &'a ByteRecord,
    header: &'a Header,
}

impl<R: Read> Sheet<R> {
    pub fn open(file: R) -> anyhow::Result<Self> {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut lines = Lines {
            text: BufReader::new(text),
            line: 0,
            after_return: false,
            mid_line: false,
            row_bytes: 0,
            row_line: None,
        };
        let header = loop {
            let line = lines.next_line()?;
            if line.is_empty() || lines.line > HEADER_WITHIN_LINES {
                let problem = "no header names a license_key column; save a CSV or TSV with a first line such as license_key,license_id";
                return Err(BadFile::at(1, problem).into());
            }
            if let Some(header) = Header::read(&line, lines.line)? {
                break header;
            }
        };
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

    /// Passes over blank rows, the rules of a drawn table, and repeats of the header.
    pub fn next_row(&mut self) -> anyhow::Result<Option<Row<'_>>> {
        loop {
            let lines = self.csv.get_mut();
            (lines.row_bytes, lines.row_line) = (0, None);
            let read = self.csv.read_byte_record(&mut self.record);
            let line = self.csv.get_ref().row_line.unwrap_or(0);
            if !read.map_err(|error| BadFile::at(line, error))? {
                return Ok(None);
            }
            let decoration = self.record.as_slice().iter().all(|byte| b"+-=:` ".contains(byte));
            if !decoration && self.record != self.header.record {
                return Ok(Some(Row { line, record: &self.record, header: &self.header }));
            }
        }
    }
}

fn reader(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder
}

impl Header {
    /// The line as a header, under whichever separator shows a key column.
    fn read(line: &[u8], number: i64) -> anyhow::Result<Option<Self>> {
        let letters = |name: &[u8]| {
            name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect::<Vec<_>>()
        };
        let splits = SEPARATORS.into_iter().filter_map(|separator| {
            let record = reader(separator).from_reader(line).into_byte_records().next()?.ok()?;
            let names: Vec<_> = record.iter().map(letters).collect();
            let place = |spellings: &[&str]| {
                spellings
                    .iter()
                    .find_map(|spelling| names.iter().position(|name| *name == letters(spelling.as_bytes())))
            };
            let places = NAMES.map(|(_, spellings)| place(spellings));
            places[Column::LicenseKey as usize].map(|_| (Self { record, separator, places }, names))
        });
        // Of equals the last wins, so a single column is read as comma-separated.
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

impl Row<'_> {
    /// Refuses a row whose cells may have slipped, or that may have swallowed other rows.
    pub fn check_shape(&self) -> Result<()> {
        let width = self.header.record.len();
        let holds_a_row = |cell: &[u8]| {
            cell.split(|&byte| byte == b'\n')
                .skip(1)
                .any(|line| line.iter().filter(|&&byte| byte == self.header.separator).count() >= width - 1)
        };
        if self.record.iter().skip(width).any(|cell| !cell.is_empty()) {
            Err(invalid(
                "the row",
                "has more cells than the header; put quotes around any cell that holds the separator",
            ))
        } else if self.record.as_slice().contains(&b'\n') && self.record.iter().any(holds_a_row) {
            Err(invalid("the row", "has a quote that seems to run over the next rows; close or remove it"))
        } else {
            Ok(())
        }
    }

    pub fn cell(&self, column: Column) -> Result<Option<&str>> {
        let bytes = self.header.places[column as usize].and_then(|place| self.record.get(place)).unwrap_or_default();
        let text = str::from_utf8(bytes)
            .map_err(|_| invalid(column.name(), "is not UTF-8; save the file as \"CSV UTF-8\""))?;
        // After ", " the CSV reader does not see a quote as one.
        let text = text.trim();
        let text = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
        Ok((!text.is_empty() && !is_null(text)).then(|| unquote(text)))
    }
}

/// Hands the CSV reader one line at a time. That gives each row the line number that an editor
/// shows, whatever the line endings, and stops an unclosed quote from reading the file into memory.
struct Lines<R> {
    text: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: i64,
    after_return: bool,
    mid_line: bool,
    row_bytes: u64,
    row_line: Option<i64>,
}

impl<R: Read> Lines<R> {
    /// Empty only at the end.
    fn next_line(&mut self) -> anyhow::Result<Vec<u8>> {
        let (mut line, mut piece) = (Vec::new(), [0; 1024]);
        loop {
            let length = self.read(&mut piece).map_err(|error| BadFile::at(self.line.max(1), error))?;
            line.extend_from_slice(&piece[..length]);
            if length == 0 || !self.mid_line {
                return Ok(line);
            }
        }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.after_return) && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        let available = self.text.fill_buf()?;
        let available = &available[..available.len().min(out.len())];
        let end = available.iter().position(|byte| b"\r\n".contains(byte));
        let length = end.map_or(available.len(), |end| end + 1);
        out[..length].copy_from_slice(&available[..length]);
        self.text.consume(length);

        self.line += i64::from(!self.mid_line);
        self.mid_line = end.is_none();
        if let Some(end) = end {
            self.after_return = std::mem::replace(&mut out[end], b'\n') == b'\r';
        }
        if end != Some(0) {
            self.row_line.get_or_insert(self.line);
            self.row_bytes += length as u64;
        }
        if self.row_bytes > MAX_ROW_BYTES {
            return Err(io::Error::other("the row is past 1 MiB; look for a quote that is never closed"));
        }
        Ok(length)
    }
}
