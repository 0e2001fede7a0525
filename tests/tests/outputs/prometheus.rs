//! Metrics and alert rules, in promtool and in a real Prometheus.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;

use memleak_tests::{Memleak, Process, Program, eventually, free_port};
use serde_json::{Value, json};

use crate::{HOSTILE, Trace, succeed};

const RULES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/prometheus/memleak.rules.yml");

#[test]
fn promtool_passes_the_metrics_and_the_rules() {
    let trace = Trace::take();
    let path = trace.render("leak.prom", &[]);
    succeed(Command::new("sh").args(["-c", r#"promtool check metrics < "$0""#, &path]));
    let metrics = fs::read_to_string(path).unwrap();
    assert!(metrics.contains(&format!("function={HOSTILE:?}}} 3000")), "{metrics}");
    assert!(metrics.contains("# TYPE memleak_dropped_total counter"), "{metrics}");

    succeed(Command::new("promtool").args(["check", "rules", RULES]));
    succeed(Command::new("promtool").args(["test", "rules", &RULES.replace(".yml", ".test.yml")]));
}

#[test]
fn prometheus_scrapes_a_leak_and_the_rule_fires() {
    let directory = tempfile::tempdir().unwrap();
    let mut target = Program::new("outputs.c").start();
    let (exporter, server) = (free_port(), free_port());
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [RULES],
        "scrape_configs": [{
            "job_name": "memleak",
            "static_configs": [{ "targets": [format!("127.0.0.1:{exporter}")] }],
        }],
    });
    fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
    let _memleak = Memleak::start(
        Memleak::command()
            .args(["record", "-v", "--every", "1s", "--store", "store", "--listen"])
            .args([exporter.to_string(), "-p".into(), target.pid().to_string()])
            .current_dir(&directory),
    );
    let mut prometheus = Process::spawn(
        Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{server}"))
            .current_dir(&directory),
    );
    prometheus.wait_for_stderr("Server is ready");
    target.ask("leak");
    target.ask("drip");

    let firing = eventually("an alert to fire", || {
        let mut alerts = get(server, "/api/v1/alerts").ok()?["data"]["alerts"].take();
        alerts.as_array_mut()?.retain(|alert| alert["state"] == "firing");
        alerts.get(0).is_some().then_some(alerts)
    });
    assert_eq!(firing.as_array().unwrap().len(), 1, "{firing}");
    assert_eq!(firing[0]["labels"]["alertname"], "MemleakSiteGrowing");
    assert_eq!(firing[0]["labels"]["function"], "drip");
}

fn get(port: u16, path: &str) -> io::Result<Value> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    write!(server, "GET {path} HTTP/1.0\r\n\r\n")?;
    let response = io::read_to_string(server)?;
    Ok(serde_json::from_str(response.split_once("\r\n\r\n").unwrap_or_default().1)?)
}
