//! Real servers: how much of their anonymous memory a walker explains.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use memleak_process::memory::{LiveMemory, Memory};
use memleak_tests::{Process, Redis, eventually};

use crate::allocator::{Walk, assert_within};

/// Checks that blocks, free memory and the allocator's records make up 95%.
#[track_caller]
fn walk_most(heap: &str, pid: u32) -> Walk {
    let memory: &dyn Memory = &LiveMemory::open(pid).unwrap();
    let walk = Walk::of(heap, memory);
    let mut owned = 0;
    for range in walk.owned() {
        memory.resident(range, |run| owned += run.end - run.start);
    }
    let status = procfs::process::Process::new(pid as i32).unwrap().status().unwrap();
    assert_within(5.0, heap, owned, status.rssanon.unwrap() as i64 * 1024);
    assert_eq!(walk.totals.unread_bytes, 0);
    walk
}

#[test]
fn redis_is_counted_as_its_jemalloc_counts_it() {
    let mut redis = Redis::start();
    redis.ask(
        "EVAL \"for i=1,150000 do redis.call('SET',i,string.rep('x',i%1300)) end return 0\" 0",
    );
    redis.ask("EVAL \"for i=1,150000,3 do redis.call('DEL',i) end return 0\" 0");
    let statistics = redis.ask("MEMORY MALLOC-STATS");
    let figure = |name| {
        let (_, rest) = statistics.split_once(name).unwrap();
        rest.trim_start().split([',', '\n']).next().unwrap().parse::<i64>().unwrap()
    };
    let walk = walk_most("jemalloc", redis.pid());
    assert_within(
        1.0,
        "statistics",
        walk.totals.bytes,
        figure("Allocated:") - figure("tcache_bytes:"),
    );
    walk.assert_apart_and_owned();
}

fn memcached_is_counted(heap: &str, preload: &str) {
    const ITEMS: u64 = 20_000;
    const ITEM_BYTES: u64 = 4000;
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let mut command = Command::new("memcached");
    command.args(["-u", "root", "-m", "256", "-s"]).arg(&socket).env("LD_PRELOAD", preload);
    let memcached = Process::spawn(&mut command);
    let mut connection = eventually("memcached", || UnixStream::connect(&socket).ok());
    let value = "x".repeat(ITEM_BYTES as usize);
    for key in 0..ITEMS {
        let request = format!("set {key} 0 0 {ITEM_BYTES} noreply\r\n{value}\r\n");
        connection.write_all(request.as_bytes()).unwrap();
    }
    connection.write_all(b"version\r\n").unwrap();
    BufReader::new(&connection).read_line(&mut String::new()).unwrap();

    // It keeps its items in pages of 1 MiB.
    let walk = walk_most(heap, memcached.pid());
    let pages: u64 = walk.totals.sizes.range(1 << 20..5 << 18).map(|(_, count)| count).sum();
    let needed = (ITEMS * ITEM_BYTES) >> 20;
    assert!((needed..needed * 5 / 4).contains(&pages), "{pages} pages for {needed} MiB");
}

#[test]
fn memcached_is_counted_on_glibc() {
    memcached_is_counted("glibc", "");
}

#[test]
fn memcached_is_counted_on_tcmalloc() {
    memcached_is_counted("tcmalloc", "libtcmalloc_minimal.so.4");
}

#[test]
fn memcached_is_counted_on_mimalloc() {
    memcached_is_counted("mimalloc", "libmimalloc.so");
}
