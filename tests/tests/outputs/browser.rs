//! The flame graph and the HTML report, in Chromium.

use std::fs;

use memleak_tests::Program;
use serde_json::{Value, json};

use crate::chromium::Chromium;
use crate::{HOSTILE, Trace, succeed};

const ROWS: &str = "document.querySelectorAll('tr.site').length";

/// One test, since starting a browser costs more than all that is done with it.
#[test]
fn the_pages_work_offline_and_show_names_as_text() {
    let trace = Trace::take();
    let mut browser = Chromium::start();
    flame_graph(&trace, &mut browser);
    report(&trace, &mut browser);
    diff(&trace, &mut browser);
    many_sites(&trace, &mut browser);
    rows_differ(&mut browser);
}

fn rows_differ(browser: &mut Chromium) {
    let (mut target, mut memleak) = Program::new("alike.c").start_traced(&[]);
    target.ask("leak");
    let trace = Trace::of(memleak.finish());
    browser.open(&trace.render("alike.html", &[]));
    let rows = "[...document.querySelectorAll('tr.site td.name')].map((e) => e.textContent).sort()";
    let expected = [
        "inner ← … ← main (alike.c:19)",
        "inner ← … ← main (alike.c:20)",
        "two_lines (alike.c:5) ← main",
        "two_lines (alike.c:6) ← main",
    ];
    assert_eq!(browser.eval(rows), json!(expected));
    browser.assert_quiet();
}

fn flame_graph(trace: &Trace, browser: &mut Chromium) {
    // A semicolon would separate frames.
    let hostile = HOSTILE.replace(';', ":");
    browser.open(&trace.render("leak.svg", &[]));
    let title = browser.with("#frames title", &hostile, "e.textContent");
    assert_eq!(title, format!("{hostile} (3,000 bytes, 2.40%)"));

    browser.eval("window.prompt = () => 'fill_cache'");
    browser.click("#search", "Search");
    assert_eq!(browser.with("#matched", "", "e.textContent"), "Matched: 17.6%");

    browser.click("#frames > g", &hostile);
    let label = browser.with("#frames > g", &hostile, "e.querySelector('text').textContent.trim()");
    assert_eq!(label, hostile, "zoomed in, there is room for all of the name");
    browser.assert_quiet();
}

fn report(trace: &Trace, browser: &mut Chromium) {
    browser.open(&trace.render("leak.html", &[]));
    assert_eq!(browser.with("#facts dd", "122 KiB outstanding in 112 allocations", "!!e"), true);
    let all = browser.eval(ROWS);
    assert_eq!(all, trace.report["heap"]["sites"].as_array().unwrap().len());

    browser.click("tr.site", HOSTILE);
    assert_eq!(browser.with(".detail li b", "", "e.innerText"), HOSTILE);

    let share = "e.offsetWidth / e.parentNode.clientWidth";
    assert!((browser.with("#flame div", "serve", share).as_f64().unwrap() - 0.8).abs() < 0.01);
    browser.click("#flame div", "serve");
    assert_eq!(browser.with("#flame div", "open_session", share), 1);
    assert_eq!(browser.eval(ROWS), 1);
    browser.click("#unzoom", "");
    assert_eq!(browser.eval(ROWS), all);

    browser.click("#search", "");
    browser.type_text("FILL_CACHE");
    assert_eq!(browser.with("#matched", "", "e.innerText"), "21.5 KiB (17.6%) matched");
    assert_eq!(browser.with("#flame .match", "", "e.innerText"), "fill_cache");
    assert_eq!(browser.eval(ROWS), 2);
    browser.with("#weight", "", "(e.value = 'count', e.dispatchEvent(new Event('change')))");
    assert_eq!(browser.with("#matched", "", "e.innerText"), "11 (9.82%) matched");
    browser.assert_quiet();
}

fn diff(trace: &Trace, browser: &mut Chromium) {
    for name in ["diff.svg", "diff.html"] {
        succeed(&mut trace.memleak(&["diff", "old.json", "new.json", "--output", name]));
        browser.open(&trace.path(name));
        assert_eq!(browser.with("#subtitle, #flame-key", "grew, blue shrank", "!!e"), true);
        browser.assert_quiet();
    }
    assert_eq!(browser.with("tr.site", "+2.0 KiB", "e.innerText.includes('fill_cache')"), true);
}

/// What keeps the page usable is that it builds no more elements for more sites.
fn many_sites(trace: &Trace, browser: &mut Chromium) {
    let mut snapshot: Value = (*trace.report).clone();
    let frame = |n| json!({ "function": format!("f{n}_"), "offset": "0x1", "inlined": false, "guessed": false });
    let site = |n: usize| {
        let (id, stack) = (format!("{n:x}"), [n % 500, 500 + n / 500]);
        json!({ "id": id, "key": id, "stack": stack, "truncated": false, "bytes": n, "count": 1, "verdict": "stable" })
    };
    snapshot["frames"] = (0..600).map(frame).collect();
    snapshot["heap"]["sites"] = (0..50_000).map(site).collect();
    fs::write(trace.path("new.json"), snapshot.to_string()).unwrap();
    browser.open(&trace.render("many.html", &[]));
    let elements = browser.eval("document.querySelectorAll('*').length");
    assert!(elements.as_u64().unwrap() < 2000, "{elements}");
    browser.click("#search", "");
    browser.type_text("f499_");
    assert_eq!(browser.with("#site-count", "", "e.innerText"), "100 of 50,000");
    browser.assert_quiet();
}
