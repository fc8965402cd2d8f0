//! Wraps an imported file so that the CSV reader gets one line at a time. The wrapper counts the lines, so that an
//! error can name the line number that an editor shows, whatever the file's line endings. The wrapper also limits a
//! row's size, so that an unclosed quote cannot pull the whole file into memory. The `csv` crate is not enough for
//! either job: it counts only line feeds, and has no limit on a row's size.

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{self, BufRead, BufReader, Read};

const MAX_ROW_BYTES: usize = 1024 * 1024;

pub struct Lines<R> {
    text: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    after_return: bool,
    mid_line: bool,
    pub line: i64,
    /// `row` holds the bytes read since `begin_row`, and `row_line` is the line on which the row starts.
    pub row: Vec<u8>,
    pub row_line: Option<i64>,
    /// Whether the file's last line had no line ending, so that `read` has added one.
    pub cut_short: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(file: R) -> Self {
        let text = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file));
        Self { text, after_return: false, mid_line: false, line: 0, row: Vec::new(), row_line: None, cut_short: false }
    }

    pub fn begin_row(&mut self) {
        self.row.clear();
        self.row_line = None;
    }

    /// Returns the next line with its line ending. The result is empty only at the end of the file.
    pub fn next_line(&mut self) -> io::Result<Vec<u8>> {
        self.begin_row();
        let mut piece = [0; 1024];
        loop {
            match self.read(&mut piece)? {
                0 => return Ok(Vec::new()),
                _ if self.mid_line => {}
                _ => return Ok([&self.row[..], b"\n"].concat()),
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
        self.cut_short |= available.is_empty() && self.mid_line;
        let available = if self.cut_short && self.mid_line { b"\n" } else { available };
        let available = &available[..available.len().min(out.len())];
        let end = available.iter().position(|byte| b"\r\n".contains(byte));
        let length = end.map_or(available.len(), |end| end + 1);
        if length == 0 {
            return Ok(0);
        }
        out[..length].copy_from_slice(&available[..length]);
        self.text.consume(length);

        self.line += i64::from(!self.mid_line);
        self.mid_line = end.is_none();
        if let Some(end) = end {
            self.after_return = std::mem::replace(&mut out[end], b'\n') == b'\r';
        }
        if end != Some(0) || !self.row.is_empty() {
            self.row_line.get_or_insert(self.line);
            self.row.extend_from_slice(&out[..length]);
        }
        if self.row.len() > MAX_ROW_BYTES {
            return Err(io::Error::other("the row is past 1 MiB; look for a quote that is never closed"));
        }
        Ok(length)
    }
}
