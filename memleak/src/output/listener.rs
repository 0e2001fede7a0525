//! Serves Prometheus metrics over HTTP.

use std::collections::VecDeque;
use std::future;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use memleak_report::model::Snapshot;
use memleak_report::render::{Options, prometheus};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Probes need descriptors too, so past this many the oldest connection is closed.
const MAX_CONNECTIONS: usize = 128;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 << 10;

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
    metrics: watch::Sender<String>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let runtime = crate::runtime::handle()?;
        let socket = runtime.block_on(TcpListener::bind(address)).with_context(|| {
            format!("cannot listen on {address}; give --listen another address")
        })?;
        let listener = Self { address: socket.local_addr()?, metrics: watch::Sender::default() };
        runtime.spawn(serve(socket, listener.metrics.subscribe()));
        Ok(listener)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn publish(&self, snapshot: &Snapshot) {
        // Writing into a string cannot fail.
        let metrics = prometheus::render(snapshot, &Options::default()).unwrap_or_default();
        self.metrics.send_replace(metrics);
    }
}

async fn serve(socket: TcpListener, metrics: watch::Receiver<String>) {
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES);
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((client, _)) = socket.accept().await else {
            // Out of descriptors, most likely: do not spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let metrics = metrics.clone();
        let service = service_fn(move |request| future::ready(answer(&request, &metrics.borrow())));
        let connection = http.serve_connection(TokioIo::new(client), service);
        connections.push_back(tokio::spawn(timeout(MAX_CONNECTION_TIME, connection)));
    }
}

fn answer<B>(request: &Request<B>, metrics: &str) -> hyper::http::Result<Response<String>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (200, metrics),
        (&Method::GET | &Method::HEAD, _) => (404, "memleak's metrics are at /metrics\n"),
        _ => (405, "only GET and HEAD are served\n"),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, CONTENT_TYPE)
        .header(header::ALLOW, "GET, HEAD")
        .body(body.into())
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};
    use std::net::TcpStream;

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

    #[test]
    fn many_idle_connections_do_not_stall_it() {
        let listener = Listener::bind(parse_address("0").unwrap()).unwrap();
        let connect = |_| TcpStream::connect(listener.address()).unwrap();
        let mut idle: Vec<_> = (0..2 * MAX_CONNECTIONS).map(connect).collect();
        assert!(ask(&listener, "GET /metrics").starts_with("HTTP/1.1 200"));
        // The answer did not wait for them to time out: the newest is still served.
        let mut newest = idle.pop().unwrap();
        newest.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        assert!(io::read_to_string(newest).unwrap().starts_with("HTTP/1.0 200"));
        assert_eq!(io::read_to_string(&idle[0]).unwrap(), "", "the oldest made room");
    }
}
