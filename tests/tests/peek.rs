//! The contents of blocks, once they have been stored.

use std::fs;

use memleak_tests::{Memleak, Program};

const TEXT: &str = "to peer 7";
const HEX: &str = "746f20706565722037";

#[test]
fn stored_contents_are_shown_only_with_peek() {
    let folder = tempfile::tempdir().unwrap();
    let (mut target, mut memleak) = Program::new("stalled_peer.c").start_traced(&["--peek"]);
    let [old, new] = ["old.json", "new.json"].map(|name| {
        let path = folder.path().join(name);
        target.ask("serve 10");
        fs::write(&path, (*memleak.report()).to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    });
    for command in [&["report", &new][..], &["trend", &old, &new], &["diff", &old, &new]] {
        let shows = |flags: &[&str]| {
            let ended = Memleak::run(&[command, flags].concat());
            assert!(ended.code < Some(2) && !ended.stdout.is_empty(), "{command:?}: {ended:?}");
            ended.stdout.contains(TEXT) || ended.stdout.contains(HEX)
        };
        // The other formats have no place for contents.
        for format in ["text", "json", "html"] {
            assert!(!shows(&["--format", format]), "{command:?} in {format}");
            assert!(shows(&["--format", format, "--peek"]), "{command:?} in {format}");
        }
    }
}
