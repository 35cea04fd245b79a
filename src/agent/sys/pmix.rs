//! The server side of libpmix, version 4.2 or later, which is loaded at run time. The declarations follow
//! `pmix_server.h` and `pmix_common.h`.
//!
//! The library keeps one server for each process, on threads of its own, so it is never unloaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;
use nix::unistd::{getegid, geteuid};

type Status = c_int;
const SUCCESS: Status = 0;
const NOT_SUPPORTED: Status = -47;
/// The work is done already, and its callback will not be called.
const DONE_AT_ONCE: Status = -157;

const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;
const TYPE_REGEX: u16 = 49;
const ALL_RANKS: u32 = u32::MAX - 1;

/// `pmix_proc_t`.
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_info_t`, which only the library looks into.
#[repr(C, align(8))]
struct Info([u8; 552]);

/// `pmix_server_module_t`. We provide none of the calls after the fourth, and leave room for more than any
/// version has.
#[repr(C)]
struct Module {
    client_connected: OnClient,
    client_finalized: OnClient,
    abort: extern "C" fn(&Process, Opaque, c_int, Opaque, Opaque, usize, Opaque, Opaque) -> Status,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        Opaque,
        usize,
        *const u8,
        usize,
        FenceCallback,
        Opaque,
    ) -> Status,
    absent: [usize; 60],
}

type Opaque = *mut c_void;
type OnClient = extern "C" fn(&Process, Opaque, Opaque, Opaque) -> Status;
type FenceCallback =
    unsafe extern "C" fn(Status, *const u8, usize, Opaque, unsafe extern "C" fn(Opaque), Opaque);
type Compress = unsafe extern "C" fn(*const c_char, *mut *mut c_char) -> Status;

/// The library's functions that we call. Where one takes a callback we give none, and it then blocks.
struct Functions {
    info_load: unsafe extern "C" fn(*mut Info, *const c_char, *const c_void, u16) -> Status,
    server_init: unsafe extern "C" fn(*const Module, *mut Info, usize) -> Status,
    generate_regex: Compress,
    generate_ppn: Compress,
    register_namespace:
        unsafe extern "C" fn(*const u8, c_int, *mut Info, usize, Opaque, Opaque) -> Status,
    register_client:
        unsafe extern "C" fn(*const Process, u32, u32, Opaque, Opaque, Opaque) -> Status,
    setup_fork: unsafe extern "C" fn(*const Process, *mut *mut *mut c_char) -> Status,
}

/// What the tasks on this node have asked for.
pub enum Event {
    Connected {
        rank: u32,
    },
    Finalized {
        rank: u32,
    },
    Abort {
        rank: u32,
        status: i32,
    },
    /// They are all at a fence, and have this for the other nodes.
    Fence(Vec<u8>, PendingFence),
}

/// A fence at which this node's tasks wait.
pub struct PendingFence {
    callback: FenceCallback,
    argument: Opaque,
}

// SAFETY: the library takes the callback on any thread, and moves the work to its own.
unsafe impl Send for PendingFence {}

/// The tasks of one step, and where they are.
pub struct Job<'a> {
    pub namespace: &'a str,
    pub size: u32,
    pub local_size: u32,
    pub this_node: &'a str,
    /// As in `n1,n2`.
    pub nodes: &'a str,
    /// For each of those, as in `0,1;2,3`.
    pub ranks: &'a str,
    pub temporary_directory: &'a [u8],
}

pub struct Server {
    functions: Functions,
    namespace: [u8; 256],
}

type Handler = Box<dyn Fn(Event) + Send + Sync>;

static HANDLER: OnceLock<Handler> = OnceLock::new();

static MODULE: Module = Module {
    client_connected: on_connected,
    client_finalized: on_finalized,
    abort: on_abort,
    fence: on_fence,
    absent: [0; 60],
};

fn raise(event: Event) {
    if let Some(handler) = HANDLER.get() {
        handler(event);
    }
}

extern "C" fn on_connected(process: &Process, _: Opaque, _: Opaque, _: Opaque) -> Status {
    raise(Event::Connected { rank: process.rank });
    DONE_AT_ONCE
}

extern "C" fn on_finalized(process: &Process, _: Opaque, _: Opaque, _: Opaque) -> Status {
    raise(Event::Finalized { rank: process.rank });
    DONE_AT_ONCE
}

extern "C" fn on_abort(
    process: &Process,
    _: Opaque,
    status: c_int,
    _: Opaque,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: Opaque,
) -> Status {
    raise(Event::Abort { rank: process.rank, status });
    DONE_AT_ONCE
}

unsafe extern "C" fn on_fence(
    processes: *const Process,
    process_count: usize,
    _: Opaque,
    _: usize,
    data: *const u8,
    length: usize,
    callback: FenceCallback,
    argument: Opaque,
) -> Status {
    // SAFETY: the library passes `process_count` processes.
    if process_count != 1 || unsafe { (*processes).rank } != ALL_RANKS {
        return NOT_SUPPORTED;
    }
    let data = if data.is_null() {
        &[]
    } else {
        // SAFETY: unless it is null, `data` has `length` bytes.
        unsafe { std::slice::from_raw_parts(data, length) }
    };
    raise(Event::Fence(data.into(), PendingFence { callback, argument }));
    SUCCESS
}

impl PendingFence {
    /// Lets the tasks go on, with the data of every node.
    pub fn complete(self, data: Vec<u8>) {
        unsafe extern "C" fn release(data: Opaque) {
            // SAFETY: this is the box that was given up below, and the library releases it once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        let start = data.as_ptr();
        let length = data.len();
        let owner = Box::into_raw(Box::new(data)).cast();
        // SAFETY: the callback is called once, with its own argument, and the bytes last until `release`.
        unsafe { (self.callback)(SUCCESS, start, length, self.argument, release, owner) };
    }
}

fn check(call: &str, status: Status) -> Result<(), String> {
    if [SUCCESS, DONE_AT_ONCE].contains(&status) {
        Ok(())
    } else {
        Err(format!("{call} gave error {status}"))
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(text).map_err(|why| why.to_string())
}

impl Functions {
    fn load(path: &str) -> Result<Self, libloading::Error> {
        // SAFETY: libpmix's initialisers have no conditions, and each type is that of its header. The
        // library is leaked, so the functions stay valid.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Self {
                info_load: *library.get(b"PMIx_Info_load")?,
                server_init: *library.get(b"PMIx_server_init")?,
                generate_regex: *library.get(b"PMIx_generate_regex")?,
                generate_ppn: *library.get(b"PMIx_generate_ppn")?,
                register_namespace: *library.get(b"PMIx_server_register_nspace")?,
                register_client: *library.get(b"PMIx_server_register_client")?,
                setup_fork: *library.get(b"PMIx_server_setup_fork")?,
            })
        }
    }

    /// `value` must point to a value of that `kind`, which is copied.
    unsafe fn info(&self, key: &CStr, value: *const c_void, kind: u16) -> Result<Info, String> {
        let mut info = Info([0; 552]);
        // SAFETY: `info` has the size of the library's type, and the caller vouches for the value.
        check("PMIx_Info_load", unsafe {
            (self.info_load)(&raw mut info, key.as_ptr(), value, kind)
        })?;
        Ok(info)
    }

    fn text(&self, key: &CStr, value: impl Into<Vec<u8>>) -> Result<Info, String> {
        // SAFETY: the value is a C string.
        unsafe { self.info(key, c_string(value)?.as_ptr().cast(), TYPE_STRING) }
    }

    fn number(&self, key: &CStr, value: u32) -> Result<Info, String> {
        // SAFETY: the value is a u32.
        unsafe { self.info(key, (&raw const value).cast(), TYPE_UINT32) }
    }

    fn map(&self, key: &CStr, list: &str, compress: Compress) -> Result<Info, String> {
        let mut compressed = null_mut();
        // SAFETY: `compress` reads a C string, and makes a value of the type that is then named.
        unsafe {
            check("compressing a map", compress(c_string(list)?.as_ptr(), &raw mut compressed))?;
            self.info(key, compressed.cast(), TYPE_REGEX)
        }
    }
}

/// Whether `library` is there, and has every function that a server needs.
pub fn try_loading(library: &str) -> Result<(), String> {
    Functions::load(library).map(drop).map_err(|why| why.to_string())
}

impl Server {
    /// `handler` is called on the library's threads. A process may start only one server.
    pub fn start(library: &str, job: &Job, handler: Handler) -> Result<Self, String> {
        let functions = Functions::load(library).map_err(|why| why.to_string())?;
        HANDLER.set(handler).map_err(|_| "this process has a server already")?;
        let mut of_server = [
            functions.text(c"pmix.srvr.tmpdir", job.temporary_directory)?,
            functions.text(c"pmix.hname", job.this_node)?,
        ];
        // SAFETY: the module is static, and the list has that length.
        let status = unsafe {
            (functions.server_init)(&raw const MODULE, of_server.as_mut_ptr(), of_server.len())
        };
        check("PMIx_server_init", status)?;

        let mut namespace = [0; 256];
        for (place, byte) in namespace[..255].iter_mut().zip(job.namespace.bytes()) {
            *place = byte;
        }
        let mut of_job = [
            functions.number(c"pmix.job.size", job.size)?,
            functions.number(c"pmix.univ.size", job.size)?,
            functions.number(c"pmix.max.size", job.size)?,
            functions.map(c"pmix.nmap", job.nodes, functions.generate_regex)?,
            functions.map(c"pmix.pmap", job.ranks, functions.generate_ppn)?,
        ];
        let local_size = job.local_size as c_int;
        // SAFETY: the name ends in a NUL, and the list has that length and outlives the call.
        let status = unsafe {
            (functions.register_namespace)(
                namespace.as_ptr(),
                local_size,
                of_job.as_mut_ptr(),
                of_job.len(),
                null_mut(),
                null_mut(),
            )
        };
        check("PMIx_server_register_nspace", status)?;
        Ok(Self { functions, namespace })
    }

    /// Expects a task to connect, and returns the variables that tell it how to.
    pub fn admit(&self, rank: u32) -> Result<Vec<Vec<u8>>, String> {
        let process = Process { namespace: self.namespace, rank };
        let uid = geteuid().as_raw();
        let gid = getegid().as_raw();
        let mut list: *mut *mut c_char = null_mut();
        let mut variables = Vec::new();
        // SAFETY: the process outlives both calls. The second makes a list of C strings that ends in a null.
        unsafe {
            let status = (self.functions.register_client)(
                &raw const process,
                uid,
                gid,
                null_mut(),
                null_mut(),
                null_mut(),
            );
            check("PMIx_server_register_client", status)?;
            check(
                "PMIx_server_setup_fork",
                (self.functions.setup_fork)(&raw const process, &raw mut list),
            )?;
            while !list.is_null() && !std::ptr::eq(*list, null()) {
                variables.push(CStr::from_ptr(*list).to_bytes().into());
                list = list.add(1);
            }
        }
        Ok(variables)
    }
}
