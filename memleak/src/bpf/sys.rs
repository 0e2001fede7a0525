//! The `bpf()` calls that aya does not offer, and perf events as plain descriptors.

use std::ffi::CStr;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::Function;
use aya_obj::generated::bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_FENTRY, BPF_TRACE_FEXIT};
use aya_obj::generated::bpf_cmd::*;
use aya_obj::generated::bpf_prog_type::{
    BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_TRACING,
};
use aya_obj::generated::{
    BPF_F_NO_PREALLOC, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type, perf_event_attr,
};

use super::btf::FunctionId;

/// How a uprobe program is attached. It must be loaded for the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum LinkKind {
    /// A perf event for each probe.
    Perf,
    /// One link for many probes (Linux 6.6).
    Multi,
    /// A multi link whose program decides, call by call, whether it sees the return (Linux 6.13).
    Session,
}

impl LinkKind {
    fn attach_type(self) -> u32 {
        match self {
            Self::Perf => 0,
            Self::Multi => 48,
            Self::Session => 57,
        }
    }
}

/// What a program is loaded for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Uprobe(LinkKind),
    FunctionEntry(FunctionId),
    FunctionExit(FunctionId),
    PerfEvent,
}

fn blank() -> bpf_attr {
    // SAFETY: the union holds only integers, and the kernel wants its unused bytes zero.
    unsafe { std::mem::zeroed() }
}

fn raw(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// Every address in `attr` must be valid for what `command` reads or writes there.
unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i64> {
    // SAFETY: `attr` is valid for its size, and the caller vouches for what it points to.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attr, size_of::<bpf_attr>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
///
/// As for [`bpf`], and `command` must be one that returns a new descriptor.
unsafe fn bpf_fd(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promises; nothing else owns a descriptor that was just made.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attr)? as RawFd)) }
}

/// A map's descriptor, with the sizes that the kernel reads and writes for it.
pub struct RawMap {
    fd: OwnedFd,
    key_size: usize,
    /// For a per-CPU map, that of all CPUs' values together.
    value_size: usize,
}

#[derive(Clone, Copy)]
pub enum Update {
    Any = 0,
    OnlyIfNew = 1,
}

/// Where a walk over a map has got to: a hash bucket, or an index.
#[derive(Clone, Copy, Default)]
pub struct Cursor(Option<u64>);

impl RawMap {
    pub fn new(map: &aya::maps::MapData) -> anyhow::Result<Self> {
        use std::os::fd::AsFd;
        let info = map.info()?;
        let mut value_size = info.value_size() as usize;
        if info.map_type()? == aya::maps::MapType::PerCpuArray {
            value_size = value_size.next_multiple_of(8)
                * aya::util::nr_cpus().map_err(|(_, error)| error)?;
        }
        Ok(Self {
            fd: map.fd().as_fd().try_clone_to_owned()?,
            key_size: info.key_size() as usize,
            value_size,
        })
    }

    pub fn sizes(&self) -> (usize, usize) {
        (self.key_size, self.value_size)
    }

    /// False if there is no such key.
    fn element(
        &self,
        command: bpf_cmd,
        key: &[u8],
        value: *const [u8],
        flags: u64,
    ) -> io::Result<bool> {
        assert!(key.len() == self.key_size && (value.is_null() || value.len() == self.value_size));
        let mut attr = blank();
        attr.__bindgen_anon_2.map_fd = self.fd.as_raw_fd().cast_unsigned();
        attr.__bindgen_anon_2.key = key.as_ptr() as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value.cast::<u8>() as u64;
        attr.__bindgen_anon_2.flags = flags;
        // SAFETY: both buffers have the map's sizes, and the methods below whose command writes the
        // value pass it from a mutable borrow.
        match unsafe { bpf(command, &mut attr) } {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub fn lookup(&self, key: &[u8], value: &mut [u8]) -> io::Result<bool> {
        self.element(BPF_MAP_LOOKUP_ELEM, key, &raw mut *value, 0)
    }

    pub fn update(&self, key: &[u8], value: &[u8], update: Update) -> io::Result<()> {
        self.element(BPF_MAP_UPDATE_ELEM, key, value, update as u64).map(drop)
    }

    pub fn delete(&self, key: &[u8]) -> io::Result<bool> {
        self.element(
            BPF_MAP_DELETE_ELEM,
            key,
            std::ptr::slice_from_raw_parts(std::ptr::null(), 0),
            0,
        )
    }

    /// Reads as many entries as fit, a whole bucket at a time, and removes them if `drain`. Returns
    /// how many, and where to go on from unless that was the end.
    pub fn batch(
        &self,
        from: Cursor,
        keys: &mut [u8],
        values: &mut [u8],
        drain: bool,
    ) -> io::Result<(usize, Option<Cursor>)> {
        let room = (keys.len() / self.key_size).min(values.len() / self.value_size);
        let mut next = 0u64;
        let mut attr = blank();
        attr.batch.map_fd = self.fd.as_raw_fd().cast_unsigned();
        attr.batch.in_batch = from.0.as_ref().map_or(0, |from| &raw const *from as u64);
        attr.batch.out_batch = &raw mut next as u64;
        attr.batch.keys = keys.as_mut_ptr() as u64;
        attr.batch.values = values.as_mut_ptr() as u64;
        attr.batch.count = room as u32;
        let command = if drain { BPF_MAP_LOOKUP_AND_DELETE_BATCH } else { BPF_MAP_LOOKUP_BATCH };
        // SAFETY: the buffers hold `room` entries, and the cursor of a hash map or an array takes
        // four bytes. The kernel writes the count back into the same member of the union.
        let (result, count) = unsafe { (bpf(command, &mut attr), attr.batch.count as usize) };
        match result {
            Ok(_) => Ok((count, Some(Cursor(Some(next))))),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok((count, None)),
            Err(error) => Err(error),
        }
    }
}

/// The smallest hash map whose entries are allocated as they are added.
pub fn create_sparse_map() -> io::Result<OwnedFd> {
    let mut attr = blank();
    // SAFETY: every member of the union is plain integers.
    let map = unsafe { &mut attr.__bindgen_anon_1 };
    (map.map_type, map.map_flags) = (bpf_map_type::BPF_MAP_TYPE_HASH as u32, BPF_F_NO_PREALLOC);
    (map.key_size, map.value_size, map.max_entries) = (4, 4, 1);
    // SAFETY: the request holds no address.
    unsafe { bpf_fd(BPF_MAP_CREATE, &mut attr) }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = blank();
    attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
    attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the one address is of a slice of the stated length.
    unsafe { bpf_fd(BPF_BTF_LOAD, &mut attr) }
}

/// `described` is the program's function and BTF, which a program with callbacks needs. If `log` is
/// not empty, the verifier explains itself there.
pub fn load_program(
    purpose: Purpose,
    instructions: &[bpf_insn],
    described: Option<(&Function, BorrowedFd)>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let mut attr = blank();
    // SAFETY: every member of the union is plain integers.
    let load = unsafe { &mut attr.__bindgen_anon_3 };
    let (kind, attach_type, function, name) = match purpose {
        Purpose::Uprobe(kind) => (BPF_PROG_TYPE_KPROBE, kind.attach_type(), 0, "memleak_heap"),
        Purpose::FunctionEntry(id) => {
            (BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY as u32, id.0, "memleak_entry")
        }
        Purpose::FunctionExit(id) => {
            (BPF_PROG_TYPE_TRACING, BPF_TRACE_FEXIT as u32, id.0, "memleak_exit")
        }
        Purpose::PerfEvent => (BPF_PROG_TYPE_PERF_EVENT, 0, 0, "memleak_trial"),
    };
    (load.prog_type, load.expected_attach_type, load.attach_btf_id) =
        (kind as u32, attach_type, function);
    (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
    load.license = c"Dual MIT/GPL".as_ptr() as u64;
    for (to, from) in load.prog_name.iter_mut().zip(name.bytes()) {
        *to = from as _;
    }
    if !log.is_empty() {
        (load.log_level, load.log_buf, load.log_size) =
            (1, log.as_mut_ptr() as u64, log.len() as u32);
    }
    let functions =
        described.map(|(function, _)| function.func_info.func_info_bytes()).unwrap_or_default();
    if let Some((function, btf)) = described {
        load.prog_btf_fd = raw(btf);
        load.func_info = functions.as_ptr() as u64;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        load.func_info_cnt = (functions.len() / function.func_info_rec_size) as u32;
    }
    // SAFETY: each address is of a live slice of the stated length, or of a C string.
    unsafe { bpf_fd(BPF_PROG_LOAD, &mut attr) }
}

/// Runs a raw tracepoint program once, in this thread.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<()> {
    let mut attr = blank();
    attr.test.prog_fd = raw(program);
    if !arguments.is_empty() {
        attr.test.ctx_in = arguments.as_ptr() as u64;
        attr.test.ctx_size_in = size_of_val(arguments) as u32;
    }
    // SAFETY: the one address is of a slice of the stated length.
    unsafe { bpf(BPF_PROG_TEST_RUN, &mut attr) }.map(drop)
}

/// Attaches `program` to the kernel function that it was loaded for.
pub fn link_function(program: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attr = blank();
    attr.raw_tracepoint.prog_fd = raw(program);
    // SAFETY: the request holds no address.
    unsafe { bpf_fd(BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// Where uprobes go. There is no way to leave out the process: that would probe the whole host.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub path: &'a CStr,
    pub pid: NonZeroU32,
    pub on_return: bool,
}

/// Attaches `program` at each `(file offset, cookie)` with one multi or session link.
pub fn link_many(
    program: BorrowedFd,
    kind: LinkKind,
    at: Placement,
    points: &[(u64, u64)],
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = points.iter().copied().unzip();
    let mut attr = blank();
    attr.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attr.link_create.attach_type = kind.attach_type();
    // SAFETY: every member of the union is plain integers.
    let multi = unsafe { &mut attr.link_create.__bindgen_anon_3.uprobe_multi };
    (multi.path, multi.pid, multi.flags) =
        (at.path.as_ptr() as u64, at.pid.get(), at.on_return.into());
    (multi.offsets, multi.cookies, multi.cnt) =
        (offsets.as_ptr() as u64, cookies.as_ptr() as u64, points.len() as u32);
    // SAFETY: the addresses are of a C string and of two lists of the stated length.
    unsafe { bpf_fd(BPF_LINK_CREATE, &mut attr) }
}

/// Attaches `program` at one `(file offset, cookie)` through a perf event, which the link owns.
pub fn link_one(
    program: BorrowedFd,
    at: Placement,
    (offset, cookie): (u64, u64),
) -> io::Result<OwnedFd> {
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let mut event = blank_event(source.trim().parse().map_err(io::Error::other)?);
    event.config = at.on_return.into();
    event.__bindgen_anon_3.uprobe_path = at.path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = offset;
    // SAFETY: the one address is of a C string.
    let event = unsafe { open_event(&event, at.pid) }?;

    let mut attr = blank();
    attr.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attr.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd().cast_unsigned();
    attr.link_create.attach_type = BPF_PERF_EVENT as u32;
    attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: the request holds no address.
    unsafe { bpf_fd(BPF_LINK_CREATE, &mut attr) }
}

fn blank_event(kind: u32) -> perf_event_attr {
    // SAFETY: the struct holds only integers, and zero is each one's default.
    let blank: perf_event_attr = unsafe { std::mem::zeroed() };
    perf_event_attr { type_: kind, size: size_of::<perf_event_attr>() as u32, ..blank }
}

/// # Safety
///
/// Every address in `event` that the kernel reads from must be valid.
unsafe fn open_event(event: &perf_event_attr, tid: NonZeroU32) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    // SAFETY: `event` is valid for its size, and the caller vouches for what it points to.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            &raw const *event,
            tid.get(),
            -1,
            -1,
            CLOSE_ON_EXEC,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns a descriptor that was just made.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
