//! Builds the target programs in `programs/`, once for each content and set of flags.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Memleak, Target, workspace};

/// A recipe. The source's extension picks the language: `c`, `cpp`, `go` or `rs`.
///
/// A test that runs in a guest builds all its programs before it starts its first process: see
/// [`workspace::PREBUILD_VARIABLE`].
#[derive(Clone, Debug, Hash)]
pub struct Program {
    source: String,
    name: String,
    musl: bool,
    flags: Vec<String>,
    steps: Vec<String>,
}

impl Program {
    /// Optimised, with debug information and without frame pointers.
    pub fn new(source: &str) -> Self {
        let stem = Path::new(source).file_stem().expect("a file's name");
        Self {
            source: source.to_owned(),
            name: stem.to_string_lossy().into_owned(),
            musl: false,
            flags: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Further flags for the compiler. They come last, so they may name libraries.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// The name of the built file, in place of the source's stem.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// A shared library, `libNAME.so`.
    pub fn shared(self) -> Self {
        let name = format!("lib{}.so", self.name);
        self.named(&name).flags(&["-shared", "-fPIC"])
    }

    pub fn musl(mut self) -> Self {
        self.musl = true;
        self
    }

    /// A shell command to run afterwards in the built file's folder, with that file as `$1`.
    /// `${CROSS}strip` is the `strip` for its architecture.
    pub fn then(mut self, step: &str) -> Self {
        self.steps.push(step.to_owned());
        self
    }

    /// Builds and starts it, and waits for its `ready`.
    #[track_caller]
    pub fn start(&self) -> Target {
        Target::start(&mut self.command())
    }

    /// Starts it, and attaches memleak with `--exact` and `flags`.
    #[track_caller]
    pub fn start_traced(&self, flags: &[&str]) -> (Target, Memleak) {
        let target = self.start();
        let memleak = Memleak::attach(target.pid(), &[&["--exact"], flags].concat());
        (target, memleak)
    }

    /// Builds it, for a start with arguments or an environment.
    #[track_caller]
    pub fn command(&self) -> Command {
        Command::new(self.build())
    }

    /// The built file. Other tests share it, so copy it before changing it.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        let cache = workspace::program_cache();
        let folder = cache.join(format!("{:016x}", self.fingerprint()));
        if !folder.exists() {
            assert!(!workspace::in_guest(), "{self:?} was not built before the guest started");
            fs::create_dir_all(&cache).expect("creating the cache of programs");
            let lock = File::create(folder.with_extension("lock")).expect("creating a lock");
            lock.lock().expect("taking a lock");
            if !folder.exists() {
                let draft = folder.with_extension("draft");
                let _ = fs::remove_dir_all(&draft);
                fs::create_dir(&draft).expect("creating a program's folder");
                self.build_in(&draft);
                fs::rename(&draft, &folder).expect("publishing a program");
            }
        }
        if workspace::prebuilding() {
            println!("{}{}", workspace::BUILT, folder.display());
        }
        folder.join(&self.name)
    }

    /// Covers every header, which is simpler than finding out which ones the source includes.
    fn fingerprint(&self) -> u64 {
        let sources = workspace::sources();
        let own_folder = sources.join(&self.source).with_file_name("");
        let list = |folder| fs::read_dir(folder).expect("listing the programs");
        let mut inputs: Vec<_> = (list(&sources).chain(list(&own_folder)))
            .map(|entry| entry.expect("listing the programs").path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .collect();
        inputs.sort();
        inputs.push(sources.join(&self.source));
        let mut hasher = DefaultHasher::new();
        (self, workspace::architecture()).hash(&mut hasher);
        for path in inputs {
            let content = fs::read(&path);
            content.unwrap_or_else(|error| panic!("{}: {error}", path.display())).hash(&mut hasher);
        }
        hasher.finish()
    }

    #[track_caller]
    fn build_in(&self, folder: &Path) {
        let cross = match workspace::architecture() {
            native if native == std::env::consts::ARCH => String::new(),
            foreign => format!("{foreign}-linux-gnu-"),
        };
        run(self.compiler(&cross).current_dir(folder));
        for step in &self.steps {
            let mut shell = Command::new("sh");
            run(shell
                .args(["-ec", step, "sh", &self.name])
                .env("CROSS", &cross)
                .current_dir(folder));
        }
    }

    fn compiler(&self, cross: &str) -> Command {
        const C: &[&str] = &["-O2", "-g", "-fomit-frame-pointer", "-Wall", "-pthread"];
        let source = workspace::sources().join(&self.source);
        let (compiler, defaults) = match source.extension().and_then(|name| name.to_str()) {
            Some("c") if self.musl => (format!("{cross}musl-gcc"), C),
            Some("c") => (format!("{cross}gcc"), C),
            Some("cpp") => (format!("{cross}g++"), C),
            Some("rs") => ("rustc".to_owned(), &["--edition=2024", "-O", "-g"][..]),
            Some("go") => {
                let mut go = Command::new("go");
                go.args(["build", "-o", &self.name]).args(&self.flags).arg(source);
                go.env("GOCACHE", workspace::program_cache().join("go"));
                return go;
            }
            _ => panic!("no compiler is known for {}", self.source),
        };
        let mut command = Command::new(compiler);
        if workspace::architecture() == "aarch64" && defaults == C {
            // Signs the return addresses on the stack, as distributions do.
            command.arg("-mbranch-protection=standard");
        }
        command.args(defaults).args(["-o", &self.name]).arg(source).args(&self.flags);
        command
    }
}

#[track_caller]
fn run(command: &mut Command) {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}; `cargo xtask test` installs it"),
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
}
