//! Checksummed frames, for files that are overwritten in place: the store's journal, and a
//! supervisor's record of its attempt.
//!
//! A frame is a length, a CRC-32 and a payload that is not empty. Both numbers are four bytes,
//! big-endian. Each checksum continues from that of the frame before, so a frame is valid only after
//! the very frames that it was written after. Reading stops at the first frame that is not valid, which
//! is either a write that was cut short or a leftover from an earlier use of the file.

/// The size of a frame's length and checksum together.
pub const HEADER_BYTES: usize = 8;

/// What a frame's checksum covers. This is part of a file's format, so it cannot change.
#[derive(Clone, Copy)]
pub enum Coverage {
    Payload,
    LengthAndPayload,
}

/// A position between two frames, from which the next can be read or written.
#[derive(Clone, Copy)]
pub struct Cursor {
    coverage: Coverage,
    offset: usize,
    /// The checksum of the frame that ends at `offset`, or the seed if there is none.
    checksum: u32,
}

struct Header {
    length: usize,
    checksum: u32,
}

impl Cursor {
    /// The start of a file whose first checksum continues from `seed`.
    pub const fn start(coverage: Coverage, seed: u32) -> Self {
        Self { coverage, offset: 0, checksum: seed }
    }

    /// Where in the file the next frame begins.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Returns the next frame's payload and moves past it, if `file` has a valid frame here.
    pub fn read<'a>(&mut self, file: &'a [u8]) -> Option<&'a [u8]> {
        let (header, rest) = self.header(file)?;
        let payload = rest.get(..header.length)?;
        if payload.is_empty() {
            return None;
        }
        let next = self.after(payload);
        if next.checksum != header.checksum {
            return None;
        }
        *self = next;
        Some(payload)
    }

    /// Whether the next frame runs past the end of `prefix`, which is the first part of a file.
    pub fn needs_more_than(&self, prefix: &[u8]) -> bool {
        match self.header(prefix) {
            Some((header, rest)) => header.length > rest.len(),
            None => true,
        }
    }

    /// Returns the frame to write at this offset, and the cursor to use once the write has succeeded.
    pub fn encode(&self, payload: &[u8]) -> (Vec<u8>, Self) {
        let next = self.after(payload);
        let length = payload.len() as u32;
        let frame = [&length.to_be_bytes(), &next.checksum.to_be_bytes(), payload].concat();
        (frame, next)
    }

    /// Returns the next frame's header, and all of `file` that follows it.
    fn header<'a>(&self, file: &'a [u8]) -> Option<(Header, &'a [u8])> {
        let (length, rest) = file.get(self.offset..)?.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let header = Header {
            length: u32::from_be_bytes(*length) as usize,
            checksum: u32::from_be_bytes(*checksum),
        };
        Some((header, rest))
    }

    /// Where the cursor would be after a frame with this payload.
    fn after(&self, payload: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        if let Coverage::LengthAndPayload = self.coverage {
            hasher.update(&(payload.len() as u32).to_be_bytes());
        }
        hasher.update(payload);
        Self {
            coverage: self.coverage,
            offset: self.offset + HEADER_BYTES + payload.len(),
            checksum: hasher.finalize(),
        }
    }
}
