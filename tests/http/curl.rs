//! Requests made by the real curl.

use std::process::Command;

use leafd_support::{Node, program, run};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// Blind to the `.curlrc` and the proxy of the person who runs the tests.
pub fn command() -> Command {
    let mut curl = Command::new(program("curl"));
    curl.args(["--disable", "--noproxy", "*", "--silent", "--show-error", "--max-time", "60"]);
    curl
}

pub fn url(node: &Node, path: &str) -> String {
    format!("http://{}{path}", node.http_addr())
}

#[track_caller]
pub fn get(node: &Node, path: &str) -> Response {
    get_with(node, path, &[])
}

#[track_caller]
pub fn get_with(node: &Node, path: &str, options: &[&str]) -> Response {
    fetch(&url(node, path), options)
}

#[track_caller]
pub fn fetch(url: &str, options: &[&str]) -> Response {
    let output = run(command().args(["--include", "--globoff", "--path-as-is"]).args(options).arg(url));
    let (head, body) = output.split_once("\r\n\r\n").expect("a head and a body");
    Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

/// One ID from each request. `[1-200]` in the path makes 200 of them: in turn on one connection, unless `--parallel`.
#[track_caller]
pub fn many(node: &Node, path: &str, options: &[&str]) -> Vec<i64> {
    let output = run(command().arg("--fail-with-body").arg("--fail-early").args(options).arg(url(node, path)));
    output.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("not an ID: {line:?}"))).collect()
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.status, 200, "{self:?}");
        &self.body
    }

    /// The whole body, with not so much as a line feed.
    #[track_caller]
    pub fn id(&self) -> i64 {
        self.ok().parse().unwrap_or_else(|_| panic!("not a bare ID: {self:?}"))
    }

    #[track_caller]
    pub fn ids(&self) -> Vec<i64> {
        assert!(self.ok().ends_with('\n'));
        self.body.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, words: &str) {
        assert!(self.status == status && self.body.starts_with(code) && self.body.contains(words), "{self:?}");
    }
}
