//! Headless Chromium, driven through its DevTools protocol.

use std::process::Command;

use memleak_tests::{Process, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Chromium takes messages on descriptor 3 and answers on 4, each ended by a NUL.
const PIPES: &str = r#"stdbuf -o0 tr '\n' '\0' | chromium "$@" 3<&0 4>&1 0</dev/null 1>&2 | stdbuf -o0 tr '\0' '\n'"#;

pub struct Chromium {
    process: Process,
    session: Option<Value>,
    calls: u64,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        crate::succeed(Command::new("chromium").arg("--version"));
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", PIPES, "sh", "--remote-debugging-pipe", "--headless", "--disable-gpu"]);
        command.args(["--disable-quic", "--no-first-run", "--disable-background-networking"]);
        command.args(["--disable-component-update", "--disable-sync", "--window-size=1280,2000"]);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::spawn(command.env("TMPDIR", profile.path()));
        let mut this =
            Self { process, session: None, calls: 0, events: Vec::new(), _profile: profile };
        let tab = this.call("Target.createTarget", json!({ "url": "about:blank" }));
        let tab = json!({ "targetId": tab["targetId"], "flatten": true });
        this.session = Some(this.call("Target.attachToTarget", tab)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            this.call(&format!("{domain}.enable"), json!({}));
        }
        this
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.process.send(&call.to_string());
        loop {
            let mut message: Value = serde_json::from_str(&self.process.line()).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn open(&mut self, path: &str) {
        self.events.clear();
        self.call("Page.navigate", json!({ "url": format!("file://{path}") }));
        let loaded =
            format!("location.pathname == {} && document.readyState == 'complete'", json!(path));
        eventually("the page to load", || (self.eval(&loaded) == true).then_some(()));
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let mut answer = self
            .call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// `expression`, with `e` the first match of `selector` whose text contains `text`.
    #[track_caller]
    pub fn with(&mut self, selector: &str, text: &str, expression: &str) -> Value {
        let (selector, text) = (json!(selector), json!(text));
        let element = format!(
            "[...document.querySelectorAll({selector})].find(e => e.textContent.includes({text}))"
        );
        self.eval(&format!("(e => {expression})({element})"))
    }

    /// With the mouse, so that an element which is covered or has no size gets no click.
    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        let place = "(e.scrollIntoView({ block: 'center' }), e.getBoundingClientRect().toJSON())";
        let place = self.with(selector, text, place);
        let middle =
            |a: &str, b: &str| (place[a].as_f64().unwrap() + place[b].as_f64().unwrap()) / 2.0;
        let (x, y) = (middle("left", "right"), middle("top", "bottom"));
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Since the page was opened: no error, no message, no request but for itself, no injected script.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        assert_eq!(self.eval("typeof hacked"), "undefined");
        let of = |method: &'static str| {
            self.events.iter().filter(move |event| event["method"] == method)
        };
        for method in ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"] {
            assert_eq!(of(method).next(), None);
        }
        let urls = of("Network.requestWillBeSent").map(|event| &event["params"]["request"]["url"]);
        let urls: Vec<_> = urls.filter(|url| *url != "data:,").collect();
        assert_eq!(urls.len(), 1, "{urls:?}");
    }
}
