//! Trouble with the target's files: probes, unwinding or names that they could not give.

use std::fmt;
use std::path::{Path, PathBuf};

use super::probes::{ProbeProblem, Unseen};

/// A `reason` is the text of the error that was met.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileDiagnostic {
    Probes {
        path: PathBuf,
        problem: ProbeProblem,
    },
    Unseen {
        path: PathBuf,
        unseen: Unseen,
    },
    NoAccess(PathBuf),
    Unreadable {
        path: PathBuf,
        reason: String,
    },
    NoUnwindTable {
        path: PathBuf,
        reason: String,
    },
    /// The file has an interpreter whose frames cannot be walked.
    NoSourceFrames {
        path: PathBuf,
        reason: String,
    },
    /// The process that reads symbols could not be started.
    NamesDelayed {
        path: String,
        reason: String,
    },
    BadDebugInformation {
        path: String,
        reason: String,
    },
    BadSymbols {
        path: String,
        reason: String,
    },
    /// `modules` are the paths of the target's code, which tell its runtime.
    NoPerfMap {
        path: PathBuf,
        modules: Vec<PathBuf>,
    },
    /// The stripped file with the most nameless frames, and the paths of the others.
    Stripped {
        path: String,
        build_id: Option<String>,
        others: Vec<String>,
    },
    /// Neither `--debug-dir` nor `--debuginfod` has a file of a saved snapshot's.
    NoDebugFile {
        path: String,
        build_id: Option<String>,
    },
    /// A cgroup whose files memleak cannot see may have a memory limit.
    LimitUnknown,
}

impl FileDiagnostic {
    /// How the note of [`Self::Stripped`] begins.
    pub const STRIPPED: &str = "Some frames have no names";

    /// The function that this says could not be probed.
    pub fn untraced_function(&self) -> Option<&str> {
        match self {
            Self::Probes { problem: ProbeProblem::NotTraced { function, .. }, .. } => {
                Some(function)
            }
            Self::Unseen { unseen: Unseen::Refused(_), .. } => Some("malloc"),
            _ => None,
        }
    }
}

impl fmt::Display for FileDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Probes { path, problem } => write!(f, "{}: {problem}.", path.display()),
            Self::Unseen { path, unseen } => write!(f, "{}: {unseen}; {}.", path.display(), unseen.fix()),
            Self::NoSourceFrames { path, reason } => write!(f, "Stacks have the C functions of {}, and no source lines. {reason}.", path.display()),
            Self::NoAccess(path) => write!(f, "{} cannot be opened without CAP_CHECKPOINT_RESTORE; run as root.", path.display()),
            Self::Unreadable { path, reason } => write!(f, "The code in {} has no names or unwind table: {reason}.", path.display()),
            Self::NoUnwindTable { path, reason } => write!(f, "{} has no usable unwind table, so stacks through it may be cut short: {reason}.", path.display()),
            Self::NamesDelayed { path, reason } => write!(f, "Frames in {path} lack names for now ({reason}); the next report tries again."),
            Self::BadDebugInformation { path, reason } => write!(f, "Frames in {path} lack lines: its debug information could not be read ({reason})."),
            Self::BadSymbols { path, reason } => write!(f, "Frames in {path} lack names: its symbols could not be read ({reason})."),
            Self::NoPerfMap { path, modules } => write!(f, "JIT frames have no names, since the target has no perf map ({}): {}.", path.display(), perf_map_advice(modules.iter().map(PathBuf::as_path))),
            Self::Stripped { path, build_id, others } => write_stripped(f, path, build_id.as_deref(), others),
            Self::NoDebugFile { path, build_id: Some(id) } => write!(f, "Names in {path} are missing: no debug file has its build id, {id}."),
            Self::NoDebugFile { path, build_id: None } => write!(f, "Names in {path} are missing: it has no build id to find a debug file by; link it with --build-id."),
            Self::LimitUnknown => f.write_str(
                "The target's memory limit is unknown, since memleak cannot see all of its cgroups. \
                 Run memleak on the host, or in a container that is privileged and shares the host's \
                 PID namespace.",
            ),
        }
    }
}

fn write_stripped(
    f: &mut fmt::Formatter<'_>,
    path: &str,
    build_id: Option<&str>,
    others: &[String],
) -> fmt::Result {
    write!(f, "{}: {path} is stripped", FileDiagnostic::STRIPPED)?;
    match others {
        [] => {}
        [other] => write!(f, ", as is {other}")?,
        _ => write!(f, ", as are {} other files", others.len())?,
    }
    f.write_str(
        ". Give --debug-dir DIR or --debuginfod, here or to `memleak report` on a saved snapshot. ",
    )?;
    f.write_str("Or install its debug symbols (a -dbgsym or -debuginfo package)")?;
    if let Some((first, rest)) = build_id.and_then(|id| id.split_at_checked(2)) {
        write!(
            f,
            ", or copy the unstripped build to /usr/lib/debug/.build-id/{first}/{rest}.debug"
        )?;
    }
    f.write_str(
        ", and trace again; the target needs no restart. A debug file that .gnu_debuglink names is \
         looked for beside the binary, in .debug there, and under /usr/lib/debug, in the target's root \
         and then in this host's.",
    )
}

/// How to make the runtime in `modules` write a perf map.
pub fn perf_map_advice<'a>(modules: impl IntoIterator<Item = &'a Path>) -> &'static str {
    const RUNTIMES: [(&str, &str); 4] = [
        ("node", "start Node with --perf-basic-prof --interpreted-frames-native-stack"),
        (
            "jvm",
            "run `jcmd PID Compiler.perfmap`, and start the JVM with -XX:+PreserveFramePointer",
        ),
        ("coreclr", "start .NET with DOTNET_PerfMapEnabled=1"),
        ("python", "start Python 3.12 or later with -X perf"),
    ];
    let advice = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let name = name.strip_prefix("lib").unwrap_or(name);
        RUNTIMES.iter().position(|(runtime, _)| name.starts_with(runtime))
    };
    modules.into_iter().filter_map(advice).min().map_or(
        "Node writes one with --perf-basic-prof, the JVM with `jcmd PID Compiler.perfmap`, .NET with \
         DOTNET_PerfMapEnabled=1 and Python 3.12 with -X perf",
        |runtime| RUNTIMES[runtime].1,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_fits_the_runtime() {
        let advice = |path| perf_map_advice([Path::new("/lib/libc.so.6"), Path::new(path)]);
        assert!(advice("/usr/lib/libnode.so.115").starts_with("start Node"));
        assert!(advice("/usr/lib/jvm/lib/server/libjvm.so").starts_with("run `jcmd"));
        assert!(advice("/usr/bin/python3.13").starts_with("start Python"));
        assert!(advice("/usr/bin/luajit").contains("DOTNET_PerfMapEnabled"));
    }
}
