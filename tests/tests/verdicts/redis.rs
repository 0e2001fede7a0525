//! The distribution's redis-server under steady writes.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use memleak_tests::{Memleak, Process, Redis, Report, Site, eventually};

const WRITES_A_SECOND: u32 = 400;

/// Keys of one length, and values of several.
fn set(redis: &mut Redis, key: u32) {
    redis.ask(&format!("SET key:{key:08} {}", "v".repeat(1800 + key as usize * 37 % 1200)));
}

fn used_memory(redis: &mut Redis) -> f64 {
    let info = redis.ask("INFO memory");
    info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().trim().parse().unwrap()
}

/// Writes until the sites that hold much have a verdict. Returns the report, and how fast redis says
/// that it grew.
fn trace_writes(redis: &mut Redis, first_key: u32) -> (Report, f64) {
    // On a busy machine the log of slow commands would be filling.
    redis.ask("CONFIG SET slowlog-log-slower-than -1");
    // Its first INFO allocates tables that stay.
    used_memory(redis);
    let mut memleak = Memleak::attach(redis.pid(), &["--exact"]);
    let (before, start) = (used_memory(redis), Instant::now());
    for write in 1..60 * WRITES_A_SECOND {
        sleep(
            (Duration::from_secs(write.into()) / WRITES_A_SECOND).saturating_sub(start.elapsed()),
        );
        set(redis, first_key + write);
        let is_open = |site: Site| site.totals().1 > 500 && site["verdict"] == "undecided";
        if write % (6 * WRITES_A_SECOND) == 0
            && memleak.report().heap().sites().filter(is_open).is_empty()
        {
            break;
        }
    }
    let rate = (used_memory(redis) - before) / start.elapsed().as_secs_f64();
    (memleak.finish(), rate)
}

#[test]
fn a_full_redis_that_evicts_has_nothing_growing() {
    let mut redis = Redis::start();
    redis.ask("CONFIG SET maxmemory 12mb maxmemory-policy allkeys-lru");
    (0..6000).for_each(|key| set(&mut redis, key));
    assert!(!redis.ask("INFO stats").contains("evicted_keys:0"));

    let (report, _) = trace_writes(&mut redis, 6000);
    let sites = report.heap().sites();
    assert!(sites.iter().all(|site| site["verdict"] != "growing"), "{report}");
    let main = sites.filter(|site| site.totals().1 > 500);
    assert!(main.bytes() > 3 << 20, "{report}");
    for site in main.iter() {
        assert!(site["verdict"] == "turnover" || site["verdict"] == "stable", "{}", **site);
    }
}

#[test]
fn without_a_limit_its_values_grow_as_fast_as_it_says() {
    let (report, own_rate) = trace_writes(&mut Redis::start(), 0);
    let first = report.heap().sites()[0];
    assert_eq!(first["verdict"], "growing", "{report}");
    assert!(first.names().contains(&"setCommand"), "{report}");
    let growing = report.heap().sites().filter(|site| site["verdict"] == "growing");
    let rate: f64 = growing.iter().map(|site| site["bytes_per_second"].as_f64().unwrap()).sum();
    assert!((rate / own_rate - 1.0).abs() < 0.2, "{rate} against its own {own_rate}");
}

#[test]
fn a_healthy_redis_under_full_load_is_not_growing() {
    let mut redis = Redis::start();
    let mut load = Command::new("redis-benchmark");
    load.args(["-h", "127.0.0.1", "-p", &redis.port.to_string(), "-q", "-t", "set", "-r", "1000"]);
    let _load = Process::spawn(load.args(["-n", "5000000"]));
    eventually("redis to hold every key", || (redis.ask("DBSIZE") == "1000").then_some(()));
    let ended = Memleak::run(&["-p", &redis.pid().to_string(), "--format", "json", "5", "2"]);
    let reports: Vec<_> = ended.stdout.lines().map(Report::parse).collect();
    assert_eq!(reports.len(), 2, "{ended:?}");
    for report in reports {
        assert_ne!(report["verdict"], "growing", "{report}");
    }
}
