//! `--debuginfod`, with servers on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use memleak_tests::{Memleak, Process, eventually, free_port};

use crate::{Laptop, SPLIT, assert_named, assert_nameless, gateway, symbols, trace};

const REPORT: &[&str] = &["report", "saved.json", "--debuginfod"];

/// Debian's server, once it has the files in `folder`. It would listen on every address, so it gets
/// a network that has only loopback, together with the calling thread and all that this starts.
fn debuginfod(folder: &Path, build_id: &str) -> (Process, String) {
    // SAFETY: a new network namespace changes nothing about descriptors or memory.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
    let port = free_port();
    let mut command = Command::new("debuginfod");
    command.args(["-F", "-d", ":memory:", "-c", "1", "-p", &port.to_string()]).arg(folder);
    let server = Process::spawn(command.env_remove("DEBUGINFOD_URLS"));
    eventually("debuginfod to have the file", || {
        let (mut stream, mut status) = (TcpStream::connect(("127.0.0.1", port)).ok()?, [0; 12]);
        write!(stream, "GET /buildid/{build_id}/debuginfo HTTP/1.0\r\n\r\n").ok()?;
        stream.read_exact(&mut status).ok().filter(|()| status.ends_with(b"200"))
    });
    (server, format!("http://127.0.0.1:{port}"))
}

/// Gives every request this answer and then keeps silent. The receiver gets each connection.
fn mock(answer: Vec<u8>) -> (String, mpsc::Receiver<TcpStream>) {
    let (listener, (sender, connections)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://user:secret@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = sender.send(stream.try_clone().unwrap());
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(&answer);
        }
    });
    (url, connections)
}

fn head(length: usize) -> Vec<u8> {
    format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n").into()
}

#[test]
fn debians_server_names_a_saved_snapshot_and_a_live_trace_and_the_cache_outlasts_it() {
    let id = "00112233445566778899aabbccddeeff00112233";
    let program = gateway().flags(&[&format!("-Wl,--build-id=0x{id}")]).then(SPLIT);
    let laptop = Laptop::with_snapshot_of(&program);
    let (server, url) = debuginfod(&symbols(&program), id);
    let variables = [("DEBUGINFOD_URLS", &*url), ("DEBUGINFOD_TIMEOUT", "100")];
    let (report, stderr) = laptop.report(REPORT, &variables);
    assert_named(&report);
    assert_eq!(stderr, "");

    let mut live = Memleak::command();
    live.env_clear().envs(variables);
    assert_named(&trace(program.start(), live, &["--debuginfod"]));

    drop(server);
    assert!(laptop.0.path().join(format!(".cache/debuginfod_client/{id}/debuginfo")).is_file());
    assert_named(&laptop.report(REPORT, &variables).0);
}

#[test]
fn a_server_that_is_down_stalls_or_sends_another_build_costs_a_warning() {
    let program = gateway().then(SPLIT);
    let laptop = Laptop::with_snapshot_of(&program);
    let answer_with = |program| {
        let file = std::fs::read(symbols(program).join("42/artifact")).unwrap();
        mock([head(file.len()), file].concat())
    };
    let other = gateway().flags(&["-Wl,--build-id=0x1234"]).then(SPLIT);
    let (silent, stalling, wrong) = (mock(Vec::new()), mock(head(1000)), answer_with(&other));
    // The port of a client: nobody else gets it, and nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let down = format!("http://{}", client.local_addr().unwrap());

    assert_nameless(&laptop.report(&REPORT[..2], &[("DEBUGINFOD_URLS", &silent.0)]).0);
    assert!(silent.1.try_recv().is_err(), "nothing is sent without the flag");

    for (url, timeout, warning) in [
        (&down, "100", "refused"),
        (&silent.0, "1", "did not answer in time"),
        (&stalling.0, "1", "did not answer in time"),
        (&wrong.0, "100", "does not have the build id"),
    ] {
        let (report, stderr) =
            laptop.report(REPORT, &[("DEBUGINFOD_URLS", url), ("DEBUGINFOD_TIMEOUT", timeout)]);
        assert_nameless(&report);
        assert!(stderr.contains(warning) && !stderr.contains("secret"), "{stderr}");
    }
    assert!(silent.1.try_iter().count() <= 1, "a server that failed is left alone");

    let right = answer_with(&program);
    let all = format!("{down} {} {}/", wrong.0, right.0);
    assert_named(
        &laptop.report(REPORT, &[("DEBUGINFOD_URLS", &all), ("DEBUGINFOD_TIMEOUT", "100")]).0,
    );

    laptop.run(REPORT, &[]).assert_refused("DEBUGINFOD_URLS");
    laptop.run(REPORT, &[("DEBUGINFOD_URLS", "file:///srv")]).assert_refused("--debug-dir");
}
