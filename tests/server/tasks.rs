//! Runs the commands that do one thing and exit.

use leafd_support::NodeBuilder;

/// Whether it succeeded, and all that it printed.
pub fn attempt(builder: &NodeBuilder, arguments: &[&str]) -> (bool, String) {
    // Never the data directory of whoever runs the tests.
    let home = tempfile::tempdir().unwrap();
    let output = builder.command().env("XDG_DATA_HOME", home.path()).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn succeeds(builder: &NodeBuilder, arguments: &[&str]) -> String {
    let (succeeded, output) = attempt(builder, arguments);
    assert!(succeeded, "{output}");
    output
}

#[track_caller]
pub fn fails(builder: &NodeBuilder, arguments: &[&str]) -> String {
    let (succeeded, output) = attempt(builder, arguments);
    assert!(!succeeded && !output.contains("panicked"), "{output}");
    output
}
