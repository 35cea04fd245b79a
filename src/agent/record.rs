//! A supervisor's record of its attempt. One file is overwritten for each attempt, so that a sync never
//! has to write a directory.
//!
//! It is a run of [`frames`](crate::store::frames). Each payload is a byte for its kind, and then a value.

use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use prost::Message;

use crate::model::{AttemptId, Exit, Memory};
use crate::rpc::{self, proto};
use crate::store::frames::{Coverage, Cursor, HEADER_BYTES};

/// The file's initial size. It is enough for most attempts, so a sync seldom has a new size to write.
const FIRST_BYTES: usize = 16 << 10;

// The kinds of frame.
const LAUNCH: u8 = b'l';
const STARTED: u8 = b's';
const POOLED: u8 = b'p';
const EXIT: u8 = b'e';

pub struct AttemptRecord {
    file: File,
    tail: Mutex<Tail>,
}

/// The state after the last frame that was read or written.
struct Tail {
    cursor: Cursor,
    pooled: Option<Memory>,
}

impl Default for Tail {
    fn default() -> Self {
        Self { cursor: Cursor::start(Coverage::Payload, 0), pooled: None }
    }
}

pub struct RecordedAttempt {
    launch: Vec<u8>,
    /// The directory to delete when the attempt has ended. It is set once the attempt may have run.
    pub scratch: Option<PathBuf>,
    pub exit: Option<Exit>,
}

impl RecordedAttempt {
    pub fn may_have_run(&self) -> bool {
        self.scratch.is_some()
    }

    pub fn launch(&self) -> io::Result<proto::Launch> {
        Ok(proto::Launch::decode(&self.launch[..])?)
    }
}

impl AttemptRecord {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        file.write_all_at(&[0; FIRST_BYTES], 0)?;
        Ok(Self { file, tail: Mutex::default() })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::options().read(true).write(true).open(path)?,
            tail: Mutex::default(),
        })
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` if the file holds no attempt. Call it before appending to what another process
    /// wrote, since it also finds where the frames end.
    pub fn read(&self) -> io::Result<Option<RecordedAttempt>> {
        // Most attempts use little of the file, so read a small part first, and more only if needed.
        let mut bytes = vec![0; FIRST_BYTES / 4];
        loop {
            let count = self.file.read_at(&mut bytes, 0)?;
            let (recorded, goes_on) = self.parse(&bytes[..count])?;
            let reached_end_of_file = count < bytes.len();
            if !goes_on || reached_end_of_file {
                return Ok(recorded);
            }
            bytes.resize(4 * count, 0);
        }
    }

    /// Also returns whether the frames may go on beyond `bytes`.
    fn parse(&self, bytes: &[u8]) -> io::Result<(Option<RecordedAttempt>, bool)> {
        let mut tail = Tail::default();
        let mut launch = None;
        let mut scratch = None;
        let mut exit = None;
        while let Some([kind, value @ ..]) = tail.cursor.read(bytes) {
            match *kind {
                LAUNCH => launch = Some(value.to_vec()),
                STARTED => scratch = Some(std::ffi::OsString::from_vec(value.into()).into()),
                POOLED => tail.pooled = value.try_into().ok().map(u64::from_be_bytes).map(Memory),
                EXIT => exit = Some(rpc::read_exited(proto::Exited::decode(value)?).1),
                _ => {}
            }
        }
        let goes_on = tail.cursor.needs_more_than(bytes);
        *self.tail() = tail;
        Ok((launch.map(|launch| RecordedAttempt { launch, scratch, exit }), goes_on))
    }

    fn append(&self, kind: u8, value: &[u8]) -> io::Result<()> {
        let mut tail = self.tail();
        let (mut bytes, end) = tail.cursor.encode(&[&[kind], value].concat());
        // An empty header marks the end, so that no frame of an earlier attempt is read as the next.
        bytes.extend([0; HEADER_BYTES]);
        self.file.write_all_at(&bytes, tail.cursor.offset() as u64)?;
        tail.cursor = end;
        Ok(())
    }

    pub fn begin(&self, launch: &proto::Launch) -> io::Result<()> {
        *self.tail() = Tail::default();
        self.append(LAUNCH, &launch.encode_to_vec())
    }

    /// Records durably that the attempt may have run.
    pub fn mark_started(&self, scratch: &Path) -> io::Result<()> {
        self.append(STARTED, scratch.as_os_str().as_bytes())?;
        self.sync()
    }

    /// What the attempt has been granted of its pool, and has not yet given back.
    pub fn pooled(&self, launch: &proto::Launch) -> Memory {
        let leased = launch.lease.as_ref().map_or(0, |lease| lease.pool_memory_mib);
        self.tail().pooled.unwrap_or(Memory(leased))
    }

    pub fn set_pooled(&self, left: Memory) -> io::Result<()> {
        self.append(POOLED, &left.0.to_be_bytes())?;
        self.tail().pooled = Some(left);
        Ok(())
    }

    pub fn write_exit(&self, attempt: AttemptId, exit: Exit) -> io::Result<()> {
        self.append(EXIT, &rpc::exited(attempt, exit).encode_to_vec())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn clear(&self) -> io::Result<()> {
        self.file.write_all_at(&[0; HEADER_BYTES], 0)
    }
}

#[test]
fn a_record_that_is_cut_anywhere_reads_as_some_step_of_its_own_attempt() {
    use crate::model::{ExitStatus, JobId, Time};

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("record");
    let attempt = AttemptId { job: JobId(1), number: 1 };
    let record = AttemptRecord::create(&path).unwrap();
    let [old, new] = ["ann", "bob"].map(|user| {
        record.begin(&proto::Launch { user: user.into(), ..Default::default() }).unwrap();
        record.mark_started(user.as_ref()).unwrap();
        let exit = Exit::new(ExitStatus::NotStarted(user.into()), None, Time(0));
        record.write_exit(attempt, exit).unwrap();
        std::fs::read(&path).unwrap()
    });
    let step = |cut| {
        std::fs::write(&path, [&new[..cut], &old[cut..]].concat()).unwrap();
        let Some(recorded) = record.read().unwrap() else {
            return "none".into();
        };
        let launch = recorded.launch().unwrap();
        let RecordedAttempt { scratch, exit, .. } = recorded;
        let exit = exit.map(|exit| format!("{:?}", exit.status));
        format!(
            "{} {} {}",
            launch.user,
            scratch.unwrap_or_default().display(),
            exit.unwrap_or_default()
        )
    };
    let mut steps: Vec<String> = (0..100).map(step).collect();
    steps.dedup();
    let whole = |user| format!("{user} {user} NotStarted({user:?})");
    assert_eq!(
        steps,
        [whole("ann"), "none".into(), "bob  ".into(), "bob bob ".into(), whole("bob")]
    );
    record.clear().unwrap();
    assert!(record.read().unwrap().is_none());
}

#[test]
fn a_record_reads_whole_wherever_its_frames_end() {
    let dir = tempfile::tempdir().unwrap();
    let record = AttemptRecord::create(&dir.path().join("record")).unwrap();
    for size in (4040..4100).chain([100_000, 10]) {
        let launch = proto::Launch { environment: vec![b'x'; size], ..Default::default() };
        record.begin(&launch).unwrap();
        record.append(STARTED, b"scratch").unwrap();
        let found = record.read().unwrap().unwrap();
        assert_eq!((found.launch().unwrap(), found.scratch), (launch, Some("scratch".into())));
    }
}

#[test]
fn a_record_has_the_bytes_that_earlier_releases_wrote() {
    // Each row is a frame's length, its checksum, and its kind and value.
    let golden = [
        ["00000006", "de00aeef", "6c1203616e6e"],
        ["00000003", "7eb88477", "732f74"],
        ["00000009", "07c16bbe", "700000000000000005"],
        ["00000001", "c30425ba", "65"],
    ];
    let mut expected = hex::decode(golden.as_flattened().concat()).unwrap();
    expected.resize(FIRST_BYTES, 0);

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("record");
    let launch = proto::Launch { user: "ann".into(), ..Default::default() };
    let record = AttemptRecord::create(&path).unwrap();
    record.begin(&launch).unwrap();
    record.mark_started("/t".as_ref()).unwrap();
    record.set_pooled(Memory(5)).unwrap();
    record.append(EXIT, &[]).unwrap();
    assert!(std::fs::read(&path).unwrap() == expected);

    let reopened = AttemptRecord::open(&path).unwrap();
    let found = reopened.read().unwrap().unwrap();
    assert_eq!(found.launch().unwrap(), launch);
    assert_eq!(found.scratch, Some("/t".into()));
    assert_eq!(reopened.pooled(&launch), Memory(5));
    assert!(found.exit.is_some());
}
