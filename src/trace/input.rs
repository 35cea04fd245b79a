//! A trace's bytes: unzipped, transcoded from UTF-16, and with a bound on the length of a line.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::config::decode;
use crate::model::{Invalid, invalid};

const PREVIEW_BYTES: u64 = 256 << 10;
pub const MAX_ROW_KIB: usize = 512;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An opened trace file, whose format is not yet known.
pub struct TraceInput {
    pub name: String,
    /// The first lines, from which the format is recognised.
    pub preview: String,
    /// The whole file from its start, including the lines of the preview.
    pub bytes: BoundedReader,
}

/// One line of a file, without its ending.
pub struct Line {
    /// From 1.
    pub number: u64,
    pub text: String,
}

/// A reader that fails if too much is read between two calls to [`Self::next_row`], so that a row
/// with no end cannot use up memory.
pub struct BoundedReader {
    inner: Box<dyn Read>,
    since_row: usize,
}

/// Reads the first `count` bytes. Returns them, and a reader that starts again from the beginning.
fn peek(mut reader: impl Read + 'static, count: u64) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

impl TraceInput {
    pub fn open(name: &str, reader: impl Read + 'static) -> Result<Self, Invalid> {
        let open = || {
            let (magic, reader) = peek(reader, 2)?;
            let plain =
                if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(reader)) } else { reader };
            let text =
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
            peek(text, PREVIEW_BYTES)
        };
        let (head, inner) = open().map_err(|why| read_error(name, &why))?;
        Ok(Self {
            name: name.into(),
            preview: decode(&head).into(),
            bytes: BoundedReader { inner, since_row: 0 },
        })
    }

    /// The whole file, for a format that is not CSV. The caller must stop at an error.
    pub fn into_lines(self) -> impl Iterator<Item = Result<Line, Invalid>> {
        let ending = if self.preview.contains('\n') { b'\n' } else { b'\r' };
        let mut reader = BufReader::new(self.bytes);
        let mut bytes = Vec::new();
        (1..).map_while(move |number| {
            bytes.clear();
            reader.get_mut().next_row();
            match reader.read_until(ending, &mut bytes) {
                Ok(0) => None,
                Ok(_) => {
                    let text = decode(&bytes).trim_end_matches(['\n', '\r']).into();
                    Some(Ok(Line { number, text }))
                }
                Err(why) => Some(Err(read_error(&format!("{}:{number}", self.name), &why))),
            }
        })
    }
}

/// Lines that end in LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

pub fn read_error(place: &str, why: &io::Error) -> Invalid {
    match why.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
            invalid!(
                "{place}: the gzip data is cut short or damaged ({why}); download the file again"
            )
        }
        _ => invalid!("{place}: cannot read the trace: {why}"),
    }
}

impl BoundedReader {
    pub fn next_row(&mut self) {
        self.since_row = 0;
    }
}

impl Read for BoundedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_row > MAX_ROW_KIB << 10 {
            return Err(io::Error::other(format!(
                "a row is longer than {MAX_ROW_KIB} KiB; look for a quote that is never closed"
            )));
        }
        let count = self.inner.read(buffer)?;
        self.since_row += count;
        Ok(count)
    }
}
