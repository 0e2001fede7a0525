//! Each way of installing memleak, into a place outside the checkout, gives one that finds a leak.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memleak_tests::{Bundle, Memleak, Program, workspace};
use serde_json::json;
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the workspace's root")
}

/// An empty folder, and cargo to fill it. The builds share the checkout's release dependencies,
/// so only one test at a time builds.
struct BuildDir {
    folder: TempDir,
    owner: (u32, u32),
    _turn: File,
}

impl BuildDir {
    fn new() -> Self {
        let turn = File::open(checkout().join("Cargo.toml")).expect("opening the manifest");
        turn.lock().expect("taking a lock");
        let manifest = turn.metadata().expect("the manifest's owner");
        let folder = tempfile::tempdir().expect("a temporary folder");
        let owner = (manifest.uid(), manifest.gid());
        chown(&folder, Some(owner.0), Some(owner.1)).expect("giving the folder away");
        Self { folder, owner, _turn: turn }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// As the checkout's owner, and without any way round the stable compiler.
    fn cargo(&self, arguments: &[&str]) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.args(arguments).current_dir(checkout()).uid(self.owner.0).gid(self.owner.1);
        cargo.env_remove("RUSTC_BOOTSTRAP");
        // These describe the tests' package. A build script that watches one would be run again.
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in
            names.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        cargo
    }

    fn cargo_install(&self) -> Command {
        let mut cargo = self.cargo(&["install", "--locked"]);
        cargo.current_dir(&self.folder).arg("--root").arg(self.path("root"));
        // Optimising the program itself once more would take minutes and show nothing new.
        for name in ["memleak", "memleak-process", "memleak-report"] {
            cargo.arg(format!("--config=profile.release.package.{name}.opt-level=0"));
        }
        cargo.arg("--target-dir").arg(self.path("target"));
        cargo.env("CARGO_BUILD_BUILD_DIR", workspace::target_dir());
        cargo
    }
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// `memleak` is a command that takes memleak's arguments.
#[track_caller]
fn assert_finds_a_leak(memleak: &mut Command) {
    let mut target = Program::new("leak.c").start();
    memleak.args(["--exact", "--format", "json", "-p", &target.pid().to_string(), "3600"]);
    let mut memleak = Memleak::start(memleak.current_dir("/"));
    target.ask("leak 10 100");
    let report = memleak.finish();
    assert_eq!(report.heap().through("leak").through("main").totals(), (1000, 10), "{report}");
}

#[test]
fn from_a_git_url() {
    let build_dir = BuildDir::new();
    // cargo would take what it built from an earlier commit at the same URL for up to date.
    let link = build_dir.path("repository");
    std::os::unix::fs::symlink(checkout(), &link).unwrap();
    let url = format!("file://{}", link.display());
    run(build_dir.cargo_install().args(["--git", &url, "memleak"]));
    assert_finds_a_leak(&mut Command::new(build_dir.path("root/bin/memleak")));
}

#[test]
fn from_the_packaged_crates() {
    let build_dir = BuildDir::new();
    let mut package = build_dir.cargo(&["package", "--locked", "--allow-dirty", "--no-verify"]);
    let names = ["memleak", "memleak-common", "memleak-process", "memleak-report"];
    package.args(names.map(|name| format!("--package={name}")));
    run(package.arg("--target-dir").arg(build_dir.path("")));
    let [program, libraries @ ..] = names.map(|name| {
        let archive = format!("package/{name}-{VERSION}.crate");
        run(Command::new("tar").args(["-xzf", &archive]).current_dir(&build_dir.folder));
        build_dir.path(&format!("{name}-{VERSION}"))
    });
    assert!(program.join("LICENSE-MIT").is_file() && program.join("NOTICE").is_file());

    // This stands in for the registry, which has the libraries by the time that it has the program.
    let patches = std::iter::zip(&names[1..], libraries)
        .map(|(name, path)| format!("--config=patch.crates-io.{name}.path={path:?}"));
    run(build_dir.cargo_install().args(patches).arg("--path").arg(program));
    assert_finds_a_leak(&mut Command::new(build_dir.path("root/bin/memleak")));
}

/// Runs `cargo xtask dist`, and returns the file whose name ends in `ending`.
fn dist(build_dir: &BuildDir, ending: &str) -> PathBuf {
    let listing = run(build_dir.cargo(&["xtask", "dist", "--output"]).arg(build_dir.path("dist")));
    listing.lines().find(|file| file.ends_with(ending)).expect(&listing).into()
}

#[test]
fn from_the_debian_package() {
    let build_dir = BuildDir::new();
    let package = dist(&build_dir, ".deb");
    let root = build_dir.path("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).expect("creating dpkg's folder");
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        // Container images tell dpkg to leave documentation out.
        dpkg.arg("--root").arg(&root).args(["--path-include=*", "--log=/dev/null"]);
        dpkg
    };
    run(dpkg().arg("--install").arg(&package));
    assert_eq!(run(dpkg().args(["--verify", "memleak"])), "");

    assert_finds_a_leak(&mut Command::new(root.join("usr/bin/memleak")));
    let files = run(dpkg().args(["--listfiles", "memleak"]));
    for expected in [
        "/usr/share/man/man1/memleak.1.gz",
        "/usr/share/man/man1/memleak-record.1.gz",
        "/usr/share/bash-completion/completions/memleak",
        "/usr/share/doc/memleak/examples/cron/",
        "/usr/share/doc/memleak/examples/prometheus/",
        "/usr/lib/systemd/system/memleak",
    ] {
        assert!(files.contains(expected), "no {expected} in:\n{files}");
    }
    let copyright = fs::read_to_string(root.join("usr/share/doc/memleak/copyright"));
    assert!(copyright.expect("a copyright file").contains("COMMON DEVELOPMENT AND DISTRIBUTION"));

    // Units are enabled by links, under /etc or in a `.wants` folder, or by a maintainer script.
    assert!(!files.contains("/etc/") && !files.contains(".wants"), "{files}");
    let control = build_dir.path("control");
    run(Command::new("dpkg-deb").arg("--control").args([&package, &control]));
    assert_eq!(run(Command::new("ls").arg(control)), "control\nmd5sums\n");
    run(dpkg().args(["--purge", "memleak"]));
    assert!(!root.join("usr/bin/memleak").exists());
}

/// It holds the static binary alone. Its container shares the host's PID namespace, and nothing else.
#[test]
fn the_image_traces_another_container() {
    let build_dir = BuildDir::new();
    let (archive, layout) = (dist(&build_dir, ".oci.tar"), build_dir.path("layout"));
    fs::create_dir(&layout).expect("creating a folder");
    run(Command::new("tar").arg("-xf").arg(archive).current_dir(&layout));
    // umoci checks every digest, and turns the image's configuration into the container's.
    let image = format!("--image={}:{VERSION}", layout.display());
    let mut tracer =
        Bundle::new(|path| drop(run(Command::new("umoci").args(["unpack", &image]).arg(path))));

    // An id like Docker's. Any other needs runc's files, which this machine's process 1 may not see.
    let mut service = Bundle::of(Program::new("leak.c"), &[]);
    service.id = std::iter::repeat_with(|| fastrand::digit(16)).take(64).collect();
    let mut target = service.start();
    let process = &mut tracer.config["process"];
    let arguments = ["--container", &service.id, "--exact", "--format", "json", "3600"];
    process["args"].as_array_mut().expect("an entry point").extend(arguments.map(Into::into));
    let granted = "BPF PERFMON SYS_PTRACE SYS_ADMIN DAC_READ_SEARCH SETUID SETGID SYS_CHROOT";
    let granted: Vec<_> = granted.split(' ').map(|name| format!("CAP_{name}")).collect();
    process["capabilities"] =
        json!({ "bounding": granted, "effective": granted, "permitted": granted });
    let linux = &mut tracer.config["linux"];
    linux["namespaces"] =
        json!(["mount", "network", "ipc", "uts", "cgroup"].map(|it| json!({ "type": it })));

    let mut memleak = Memleak::start(&mut tracer.command());
    target.ask("leak 10 100");
    let report = memleak.finish();
    assert_eq!(report.heap().through("leak").through("main").totals(), (1000, 10), "{report}");
    assert_eq!(report["target"]["processes"][0]["container"]["id"], service.id);
}
