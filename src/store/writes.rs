//! A run of writes as bytes: each key and each value comes after a two-byte length.

/// In place of a value's length.
const DELETED: u16 = u16::MAX;

/// A key, and its value unless it is deleted.
pub type Write<'a> = (&'a [u8], Option<&'a [u8]>);

pub fn size((key, value): Write) -> usize {
    4 + key.len() + value.map_or(0, <[u8]>::len)
}

pub fn encode((key, value): Write, out: &mut Vec<u8>) {
    for field in [Some(key), value] {
        out.extend(field.map_or(DELETED, |bytes| bytes.len() as u16).to_be_bytes());
        out.extend_from_slice(field.unwrap_or_default());
    }
}

/// A checksum has vouched for the bytes.
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Write<'_>> {
    let mut field = move || match u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?) {
        DELETED => Some(None),
        length => bytes.split_off(..length.into()).map(Some),
    };
    std::iter::from_fn(move || Some((field()??, field()?)))
}
