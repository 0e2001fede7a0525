//! The distribution's own redis-server and nginx, on free loopback ports.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use procfs::net::TcpState;
use procfs::process::FDTarget;
use tempfile::TempDir;

use crate::{PATIENCE, Process, Signal, children, eventually};

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("binding a loopback port");
    listener.local_addr().expect("a bound port").port()
}

/// A redis-server that saves nothing.
pub struct Redis {
    pub process: Process,
    pub port: u16,
    connection: BufReader<TcpStream>,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::preloading("")
    }

    /// With `library` ahead of the jemalloc that it is linked with.
    pub fn preloading(library: &str) -> Self {
        Self::run(Path::new("redis-server"), library)
    }

    /// conda-forge's build, which has jemalloc inlined into its own functions.
    pub fn with_inlined_jemalloc() -> Self {
        let program = crate::workspace::fetched("redis-8.8/bin/redis-server");
        Self::run(&program, "")
    }

    fn run(program: &Path, library: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let (process, port) = start_on_free_port(|port| {
            let mut command = Command::new(program);
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
            Process::spawn(command.arg("--dir").arg(folder.path()).env("LD_PRELOAD", library))
        });
        Self { process, port, connection: connect(port), _folder: folder }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Sends an inline command, such as `RPUSH list item`, whose reply is one line or one string.
    pub fn ask(&mut self, command: &str) -> String {
        let request = format!("{command}\r\n");
        self.connection.get_mut().write_all(request.as_bytes()).expect("writing to redis");
        let line = read_line(&mut self.connection);
        assert!(!line.starts_with(['-', '*']), "redis answered {command:?} with {line:?}");
        match line.strip_prefix('$').and_then(|length| length.parse::<usize>().ok()) {
            Some(length) => read_text(&mut self.connection, length + 2).trim_end().to_owned(),
            None => line[1..].to_owned(),
        }
    }
}

/// An nginx master with its workers, serving the files in [`Nginx::root`].
pub struct Nginx {
    pub master: Process,
    pub port: u16,
    worker_count: usize,
    folder: TempDir,
}

impl Nginx {
    /// `directives` go into the `http` block. `/index.html` exists.
    pub fn start(workers: usize, directives: &str) -> Self {
        Self::preloading(workers, directives, "")
    }

    pub fn preloading(workers: usize, directives: &str, library: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        // The workers run as nobody.
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("opening the folder");
        fs::create_dir(folder.path().join("html")).expect("creating the document root");
        fs::write(folder.path().join("html/index.html"), "hello\n")
            .expect("creating the document root");
        let (master, port) = start_on_free_port(|port| {
            let configuration = nginx_configuration(workers, port, directives);
            fs::write(folder.path().join("nginx.conf"), configuration).expect("configuring nginx");
            // Only root has sbin on its path.
            let sbin = Path::new("/usr/sbin/nginx");
            let mut command = Command::new(if sbin.exists() { sbin } else { Path::new("nginx") });
            command.env("LD_PRELOAD", library);
            Process::spawn(
                command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()),
            )
        });
        let nginx = Self { master, port, worker_count: workers, folder };
        nginx.wait_for_workers_other_than(&[]);
        nginx
    }

    /// The master's.
    pub fn pid(&self) -> u32 {
        self.master.pid()
    }

    pub fn workers(&self) -> Vec<u32> {
        children(self.pid())
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("html")
    }

    /// Reloads the configuration, and waits until new workers have replaced the old.
    pub fn reload(&self) {
        let old = self.workers();
        self.master.signal(Signal::HUP);
        self.wait_for_workers_other_than(&old);
    }

    /// Requests each path over one connection, and returns the statuses.
    pub fn get(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u16> {
        let mut connection = connect(self.port);
        paths.into_iter().map(|path| http_get(&mut connection, path.as_ref())).collect()
    }

    fn wait_for_workers_other_than(&self, old: &[u32]) {
        eventually("nginx's workers", || {
            let now = self.workers();
            (now.len() == self.worker_count && now.iter().all(|pid| !old.contains(pid)))
                .then_some(())
        });
        // A worker that answers has finished starting.
        self.get(["/index.html"]);
    }
}

fn nginx_configuration(workers: usize, port: u16, directives: &str) -> String {
    format!(
        "daemon off; pid nginx.pid; worker_processes {workers}; error_log stderr crit;
        events {{ worker_connections 512; }}
        http {{
            access_log off; keepalive_requests 1000000000;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            {directives}
            server {{ listen 127.0.0.1:{port}; root html; }}
        }}"
    )
}

/// Starts a server until it is the one that listens on the port: another process may take a free
/// port first, and must not get our requests.
fn start_on_free_port(start: impl Fn(u16) -> Process) -> (Process, u16) {
    let mut attempts = 0;
    loop {
        let port = free_port();
        let mut server = start(port);
        let listening = eventually("the server to listen or end", || {
            if listens(server.pid(), port) {
                Some(true)
            } else {
                (!server.is_running()).then_some(false)
            }
        });
        attempts += 1;
        if listening {
            return (server, port);
        } else if attempts == 3 {
            server.fail("did not start");
        }
    }
}

fn listens(pid: u32, port: u16) -> bool {
    let Ok(process) = procfs::process::Process::new(pid as i32) else { return false };
    let mut sockets = process.tcp().unwrap_or_default();
    sockets
        .retain(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port);
    let mut descriptors = process.fd().into_iter().flatten().flatten();
    descriptors.any(|fd| sockets.iter().any(|socket| fd.target == FDTarget::Socket(socket.inode)))
}

fn connect(port: u16) -> BufReader<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("connecting to the server");
    stream.set_read_timeout(Some(PATIENCE)).expect("setting a timeout");
    BufReader::new(stream)
}

fn http_get(connection: &mut BufReader<TcpStream>, path: &str) -> u16 {
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    connection.get_mut().write_all(request.as_bytes()).expect("writing to nginx");
    let lines = std::iter::repeat_with(|| read_line(connection));
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    read_text(connection, length.unwrap_or(0));
    let status = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    status.unwrap_or_else(|| panic!("nginx answered {path} with {head:?}"))
}

fn read_line(connection: &mut BufReader<TcpStream>) -> String {
    let mut line = String::new();
    connection.read_line(&mut line).expect("reading from the server");
    line.trim_end().to_owned()
}

fn read_text(connection: &mut BufReader<TcpStream>, length: usize) -> String {
    let mut bytes = vec![0; length];
    connection.read_exact(&mut bytes).expect("reading from the server");
    String::from_utf8_lossy(&bytes).into_owned()
}
