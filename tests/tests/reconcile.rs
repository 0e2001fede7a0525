//! What the views of real programs add up to, against the kernel's figures.

use std::fs;
use std::path::Path;
use std::process::Command;

use memleak_tests::{Memleak, Program, Redis, Report, Script, Target, workspace};

const REGIONS: &[&str] = &["--mode", "mmap,brk,faults"];

#[track_caller]
fn assert_accounted_for(report: &Report) {
    let growth = &report["memory"]["growth"];
    for (traced, kernels, tolerance) in
        [("touched_bytes", "anonymous_bytes", 0.05), ("mapped_bytes", "virtual_bytes", 0.01)]
    {
        let [traced, kernels] = [traced, kernels].map(|field| growth[field].as_f64().unwrap());
        assert!(kernels > 20e6 && (traced / kernels - 1.0).abs() < tolerance, "{growth}");
    }
}

#[track_caller]
fn assert_explained(report: &Report, cause: &str, words: &str) {
    let memory = &report["memory"];
    let explanation = memory["explanation"].as_str().unwrap();
    assert!(
        memory["growth"]["cause"] == cause && explanation.contains(words),
        "{memory}\n{report}"
    );
}

#[test]
fn the_region_views_account_for_redis() {
    let mut redis = Redis::start();
    let fill = |redis: &mut Redis, prefix: &str, keys: u32| {
        let script = "for i = 1, ARGV[2] do redis.call('SET', ARGV[1] .. i, string.rep('x', 1000)) end return 0";
        redis.ask(&format!("EVAL \"{script}\" 0 {prefix} {keys}"));
    };
    fill(&mut redis, "old", 20_000);
    let mut memleak = Memleak::attach(redis.pid(), REGIONS);
    redis.ask("FLUSHALL SYNC");
    redis.ask("MEMORY PURGE");
    fill(&mut redis, "new", 100_000);
    let report = memleak.finish();
    assert_accounted_for(&report);
    assert!(report["memory"]["released"]["faults_bytes"].as_u64().unwrap() > 10 << 20);
    assert_explained(&report, "allocator", "try --mode heap");
}

#[test]
fn the_region_views_account_for_python() {
    let mut python = Script::Python.start();
    python.ask("grow 2000");
    let mut memleak = Memleak::attach(python.pid(), REGIONS);
    python.ask("grow 10000");
    assert_accounted_for(&memleak.finish());
}

fn grown(mut target: Target, count: u32, flags: &[&str]) -> Report {
    let mut memleak = Memleak::attach(target.pid(), flags);
    target.ask(&format!("grow {count}"));
    memleak.finish()
}

#[test]
fn an_interpreters_heap_is_called_that_with_its_profiler() {
    let flags = ["--mode", "all", "--exact"];
    assert_explained(&grown(Script::Python.start(), 1000, &flags), "runtime", "tracemalloc");
    assert_explained(&grown(Script::Perl.start(), 3000, &flags), "runtime", "Devel::MAT");
}

#[test]
fn v8s_heap_is_called_that() {
    let script = "const kept = []; console.log('ready'); process.stdin.on('data', () => {
        for (let i = 0; i < 500000; i++) kept.push({ i, pair: [i, i] });
        console.log('ok'); })";
    let node = Target::start(Command::new("/usr/bin/node").args(["-e", script]));
    assert_explained(&grown(node, 1, REGIONS), "runtime", "V8's own heap");
}

#[test]
fn rubys_and_phps_heaps_are_called_that_with_the_command_that_looks_inside() {
    let ruby = "$stdout.sync = true; kept = []; puts 'ready'
        (kept << Array.new(500_000) { Object.new }; puts 'ok') while gets";
    let php = r#"echo "ready\n";
        while (fgets(STDIN)) {
            for ($i = 0; $i < 30000; $i++) $kept[] = str_pad("$i", 900);
            echo "ok\n";
        }"#;
    for (program, flag, script, command) in
        [("ruby", "-e", ruby, "rbtrace -p"), ("php", "-r", php, "reli inspector:memory -p")]
    {
        let target = Target::start(Command::new(program).args([flag, script]));
        let command = format!("{command} {}", target.pid());
        assert_explained(&grown(target, 1, REGIONS), "runtime", &command);
    }
}

#[test]
fn a_stripped_go_programs_heap_is_called_that_without_any_flag() {
    let go = Program::new("pure.go").then("${CROSS}strip $1").start();
    assert_explained(&grown(go, 1, &[]), "runtime", "Go's own heap");
}

#[test]
fn the_heap_view_alone_names_the_mode_that_explains_direct_mappings() {
    let mut target = Program::new("regions.c").start();
    for (mode, cause, words) in
        [("heap", "unexplained", "try --mode all"), ("all", "direct", "mmap view")]
    {
        let mut memleak = Memleak::attach(target.pid(), &["--mode", mode]);
        let at = target.ask("map 0 2000");
        target.ask(&format!("touch {at} 2000"));
        assert_explained(&memleak.finish(), cause, words);
    }
}

#[test]
fn leaked_blocks_are_live_heap() {
    let (mut target, mut memleak) = Program::new("leak.c").start_traced(&[]);
    target.ask("leak 5000 1000");
    assert_explained(&memleak.finish(), "live-heap", "is live heap");
}

#[test]
fn without_cap_sys_admin_faults_are_an_estimate_and_say_so() {
    let mut target = Program::new("regions.c").start();
    let at = target.ask("map 0 2000");
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set", "-sys_admin"]).arg(workspace::binary());
    command.args(["--mode", "faults", "--format", "json", "-p", &target.pid().to_string(), "3600"]);
    let mut memleak = Memleak::start(&mut command);
    target.ask(&format!("look {at} 2000"));
    target.ask(&format!("touch {at} 700"));
    let report = memleak.finish();
    let pages = |site| {
        let sites =
            report.view("faults").through(site).filter(|site| site["backing"] == "anonymous");
        sites.totals().1
    };
    assert_eq!([pages("touch"), pages("look")], [700, 0], "{report}");
    assert!(report.has_note("CAP_SYS_ADMIN") && report["faults"]["exact"] == false, "{report}");
}

#[test]
fn the_limit_of_the_targets_cgroup_is_reported() {
    const LIMIT: u64 = 64 << 20;
    let mut target = Program::new("regions.c").start();
    let groups = procfs::process::Process::myself().unwrap().cgroups().unwrap().0;
    // Version 2 lets only the root have both processes and children with controllers.
    let (parent, limit_file) = match groups.iter().find(|group| group.controllers == ["memory"]) {
        Some(own) => (format!("/sys/fs/cgroup/memory{}", own.pathname), "memory.limit_in_bytes"),
        None => ("/sys/fs/cgroup".into(), "memory.max"),
    };
    let group = Path::new(&parent).join(format!("memleak-test-{}", target.pid()));
    fs::create_dir(&group).expect("creating a memory cgroup");
    fs::write(group.join(limit_file), LIMIT.to_string()).unwrap();
    fs::write(group.join("cgroup.procs"), target.pid().to_string()).unwrap();
    let mut memleak = Memleak::attach(target.pid(), &["--mode", "brk"]);
    let at = target.ask(&format!("map 0 {}", (LIMIT / 2) as usize / rustix::param::page_size()));
    target.ask(&format!("touch {at} {}", (LIMIT / 2) as usize / rustix::param::page_size()));
    let report = memleak.finish();
    target.finish();
    fs::remove_dir(group).unwrap();
    let limit = &report["memory"]["limit"];
    assert!(limit["of"] == "cgroup" && limit["bytes"] == LIMIT, "{limit}");
    assert!((LIMIT / 4..=LIMIT / 2).contains(&limit["free_bytes"].as_u64().unwrap()), "{limit}");
}
