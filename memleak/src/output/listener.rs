//! Just enough HTTP to be scraped.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memleak_report::model::Snapshot;
use memleak_report::render::Options;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

/// So many clients can be slow at once before the next has to wait.
const WORKERS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: usize = 16 << 10;

/// A port alone, as in "9464" or ":9464", is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.ok_or_else(|| "expected a port or an address, such as 9464 or 0.0.0.0:9464".into())
}

/// Serves the newest metrics at `/metrics` until the program ends. At first there are none.
pub struct Listener {
    address: SocketAddr,
    metrics: Arc<Mutex<Arc<str>>>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address}; give --listen another address")
        })?;
        let listener = Self { address: socket.local_addr()?, metrics: Arc::default() };
        for _ in 0..WORKERS {
            let (socket, metrics) = (socket.try_clone()?, listener.metrics.clone());
            thread::Builder::new()
                .name("metrics".into())
                .spawn(move || serve(&socket, &metrics))?;
        }
        Ok(listener)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn publish(&self, snapshot: &Snapshot) {
        // Writing into a string cannot fail.
        let metrics = memleak_report::render::prometheus::render(snapshot, &Options::default())
            .unwrap_or_default();
        *self.metrics.lock().unwrap_or_else(PoisonError::into_inner) = metrics.into();
    }
}

fn serve(socket: &TcpListener, metrics: &Mutex<Arc<str>>) {
    for client in socket.incoming() {
        match client {
            // A client that hangs up or stalls harms only itself.
            Ok(client) => drop(answer(client, metrics)),
            // Out of descriptors, most likely: do not spin.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn answer(mut client: TcpStream, metrics: &Mutex<Arc<str>>) -> io::Result<()> {
    let request = read_head(&mut client)?;
    let mut words = request.split_ascii_whitespace();
    let method = words.next().unwrap_or_default();
    let (status, body) = match (method, words.next().and_then(|path| path.split('?').next())) {
        ("GET" | "HEAD", Some("/metrics")) => {
            ("200 OK", metrics.lock().unwrap_or_else(PoisonError::into_inner).clone())
        }
        ("GET" | "HEAD", _) => ("404 Not Found", "memleak's metrics are at /metrics\n".into()),
        _ => ("405 Method Not Allowed", "only GET and HEAD are served\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body },
    );
    client.set_write_timeout(Some(PATIENCE))?;
    client.write_all(response.as_bytes())
}

/// Closing with part of the request unread would reset the connection, and lose the answer.
fn read_head(client: &mut TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + PATIENCE;
    let mut head = Vec::new();
    let mut chunk = [0; 2048];
    while !head.windows(2).any(|pair| pair == b"\n\n") {
        // Once the time is up this fails, since a timeout cannot be zero.
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match client.read(&mut chunk) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) if head.len() > LONGEST_REQUEST => return Err(io::ErrorKind::InvalidData.into()),
            Ok(length) => head.extend(chunk[..length].iter().filter(|&&byte| byte != b'\r')),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(listener: &Listener, request: &str) -> String {
        let mut client = TcpStream::connect(listener.address()).unwrap();
        write!(client, "{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        io::read_to_string(client).unwrap()
    }

    #[test]
    fn a_port_alone_is_on_loopback() {
        assert_eq!(parse_address("9464"), Ok(([127, 0, 0, 1], 9464).into()));
        assert_eq!(parse_address(":9464"), parse_address("9464"));
        assert_eq!(parse_address("0.0.0.0:1"), Ok(([0, 0, 0, 0], 1).into()));
        assert!(["", "99999", "127.0.0.1"].iter().all(|text| parse_address(text).is_err()));
    }

    #[test]
    fn it_serves_the_newest_metrics_and_nothing_else_while_a_client_stalls() {
        let listener = Listener::bind(parse_address("0").unwrap()).unwrap();
        let _silent = TcpStream::connect(listener.address()).unwrap();
        let before = ask(&listener, "GET /metrics");
        assert!(before.starts_with("HTTP/1.1 200") && before.ends_with("\r\n\r\n"), "{before}");
        listener.publish(&Snapshot::default());
        assert!(ask(&listener, "GET /metrics?x=1").contains("memleak_target_running"));
        assert!(ask(&listener, "HEAD /metrics").ends_with("\r\n\r\n"));
        assert!(ask(&listener, "GET /other").starts_with("HTTP/1.1 404"));
        assert!(ask(&listener, "PUT /metrics").starts_with("HTTP/1.1 405"));
        assert!(Listener::bind(listener.address()).is_err());
    }
}
