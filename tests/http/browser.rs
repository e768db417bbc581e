//! Headless Chromium, driven through its DevTools pipe: JSON messages, each ended by a NUL.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use leafd_support::{PATIENCE, eventually, program};
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    calls: u64,
    session: Option<Value>,
    events: Vec<Value>,
    home: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // Chromium reads descriptor 3 and writes descriptor 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#]).arg(program("chromium")).args(FLAGS);
        command.arg(format!("--user-data-dir={}", home.path().join("profile").display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let log = fs::File::create(home.path().join("log")).unwrap();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        thread::spawn(move || {
            output
                .split(0)
                .map_while(Result::ok)
                .try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });

        let mut browser = Self { process, messages, calls: 0, session: None, events: Vec::new(), home };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Log", "Network", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1280, 900);
        browser.go(url);
        browser
    }

    pub fn go(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
        self.wait_for("the verdict", "#verdict h2", |found| found.len() == 1);
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If it has died, the wait below says why.
        let _ = self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes());
        loop {
            let Ok(mut message) = self.messages.recv_timeout(PATIENCE) else {
                panic!("no answer to {method}:\n{}", fs::read_to_string(self.home.path().join("log")).unwrap());
            };
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let mut outcome = self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// The text of each element that matches.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})].map(element => element.textContent)", json!(selector));
        serde_json::from_value(self.eval(&all)).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, selector: &str, holds: impl Fn(&[String]) -> bool) {
        eventually(what, || holds(&self.texts(selector)));
    }

    #[track_caller]
    pub fn wait_for_texts(&mut self, selector: &str, texts: &[&str]) {
        self.wait_for(&format!("{texts:?} in {selector}"), selector, |found| found == texts);
    }

    pub fn click(&mut self, selector: &str) {
        self.eval(&format!("document.querySelector({}).click()", json!(selector)));
    }

    /// In place of what the field holds.
    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.eval(&format!(
            "{{ const field = document.querySelector({}); field.focus(); field.select() }}",
            json!(selector)
        ));
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Every URL that the page has asked for.
    pub fn requests(&self) -> Vec<&str> {
        self.events.iter().filter_map(|event| event["params"]["request"]["url"].as_str()).collect()
    }

    /// Uncaught exceptions, breaches of the content security policy, and requests that failed.
    pub fn complaints(&self) -> Vec<String> {
        let complains = |event: &&Value| {
            event["method"] == "Runtime.exceptionThrown" || event["params"]["entry"]["level"] == "error"
        };
        self.events.iter().filter(complains).map(Value::to_string).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the browser's complaints: {:#?}", self.complaints());
        }
        // Closing the pipe ends it tidily, with its helpers.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
