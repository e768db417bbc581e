//! The code in the docs is the code that the tests run.

use std::fs;

use crate::project;

fn unindented(text: &str) -> String {
    text.lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_snippet_comes_from_the_example_linked_just_above_it() {
    let page = fs::read_to_string(project("docs/clients.md")).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    let mut languages = Vec::new();
    for pair in parts.chunks_exact(2) {
        let (language, code) = pair[1].split_once('\n').unwrap();
        if language != "sh" {
            let link = pair[0].rsplit_once("](../").unwrap().1.split(')').next().unwrap();
            let example = fs::read_to_string(project(link)).unwrap();
            assert!(unindented(&example).contains(&unindented(code)), "{link} lacks:\n{code}");
            languages.push(language);
        }
    }
    languages.dedup();
    assert_eq!(languages, ["python", "js", "go", "java", "rust"]);
}
