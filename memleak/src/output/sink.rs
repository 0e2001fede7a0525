//! Where reports go: standard output, a stream or a file.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::file::{self, Readers};

pub enum Sink {
    Stdout,
    /// A pipe, a device, or a descriptor that the shell opened.
    Stream(File),
    /// A regular file, and the version of it that we wrote last.
    File {
        path: PathBuf,
        written: Option<File>,
    },
}

impl Sink {
    /// Fails now if writing would. An existing file stays as it is until the first report.
    pub fn open(path: &Path) -> io::Result<Self> {
        let descriptor = match path.to_str().unwrap_or_default() {
            "-" | "/dev/stdout" => Some(1),
            "/dev/stderr" => Some(2),
            name => ["/dev/fd/", "/proc/self/fd/"]
                .iter()
                .find_map(|directory| name.strip_prefix(directory)?.parse::<u32>().ok()),
        };
        match descriptor {
            Some(1) => return Ok(Self::Stdout),
            Some(2) => return Ok(Self::Stream(io::stderr().as_fd().try_clone_to_owned()?.into())),
            Some(_) => return Ok(Self::Stream(File::options().append(true).open(path)?)),
            None => {}
        }
        let refusal = match fs::symlink_metadata(path).map(|status| status.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => {
                return Ok(Self::Stream(file::open_stream(path)?));
            }
            Ok(kind) if kind.is_symlink() => "it is a symbolic link; name the file itself",
            Ok(kind) if kind.is_dir() => "it is a directory; add a file name",
            Ok(kind) if !kind.is_file() => "it is a socket or a disk; name a file",
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {
                file::check_replaceable(path)?;
                return Ok(Self::File { path: path.into(), written: None });
            }
        };
        Err(io::Error::other(refusal))
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stream(stream) => stream.is_terminal(),
            Self::File { .. } => false,
        }
    }

    /// Adds a report to those already written. A file gets all of it or none.
    pub fn append(&mut self, report: &[u8], readers: Readers) -> io::Result<()> {
        let Self::File { written: Some(file), .. } = self else {
            return self.replace(report, readers);
        };
        let end = file.seek(io::SeekFrom::End(0))?;
        if readers == Readers::Owner {
            let _ = rustix::fs::fchmod(&*file, rustix::fs::Mode::from_raw_mode(0o600));
        }
        file.write_all(report).inspect_err(|_| drop(file.set_len(end)))
    }

    /// Makes a report the whole of a file. A stream can only take it after what it has had.
    pub fn replace(&mut self, report: &[u8], readers: Readers) -> io::Result<()> {
        match self {
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                stdout.write_all(report)?;
                stdout.flush()
            }
            Self::Stream(stream) => stream.write_all(report),
            Self::File { path, written } => {
                *written = Some(file::replace(path, report, readers)?);
                Ok(())
            }
        }
    }
}
