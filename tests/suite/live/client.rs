//! An HTTP client that sends exactly the bytes that a test gives it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use tracing_gpu::{Profiler, Snapshot};

/// What Prometheus 2.42 sends when native histograms are on.
const ACCEPT_PROTOBUF: &str = "Accept: application/vnd.google.protobuf;\
    proto=io.prometheus.client.MetricFamily;encoding=delimited,\
    application/openmetrics-text;version=1.0.0;q=0.8,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";

#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

pub struct Answer {
    /// It is zero if the connection was closed with no answer.
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    /// Whether the body came in chunks, and the last of them came too.
    has_last_chunk: bool,
}

impl Client {
    pub fn of(profiler: &Profiler) -> Self {
        Self(profiler.listen_address().unwrap())
    }

    /// Connects and sends these bytes, or as many as the listener takes before it hangs up.
    pub fn send(self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let _ = stream.write_all(bytes.as_ref());
        stream
    }

    /// `request` is a method and a path. `Host` is the listener's address, unless `headers` has one.
    pub fn ask(self, request: &str, headers: &[&str], body: &str) -> Answer {
        let mut head = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|line| line.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.0);
        }
        head.extend(headers.iter().flat_map(|line| [line, "\r\n"]));
        Answer::read(self.send(format!("{head}\r\n{body}")))
    }

    pub fn get(self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[], "")
    }

    /// The body of a request that succeeds.
    #[track_caller]
    pub fn text(self, path: &str) -> String {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.text()
    }

    #[track_caller]
    pub fn snapshot(self, query: &str) -> Snapshot {
        Snapshot::from_json(&self.text(&format!("/snapshot.json{query}"))).unwrap()
    }

    pub fn protobuf(self) -> Answer {
        self.ask("GET /metrics", &[ACCEPT_PROTOBUF], "")
    }

    pub fn control(self, body: &str) -> Answer {
        self.ask("POST /control", &[super::BEARER], body)
    }
}

impl Answer {
    /// Reads until the listener hangs up.
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        if let Err(error) = stream.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").map_or(0, |at| at + 4);
        let body = bytes.split_off(end);
        let head = String::from_utf8(bytes).unwrap();
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let is_chunked = head.to_lowercase().contains("transfer-encoding: chunked");
        let (body, has_last_chunk) = if is_chunked { join_chunks(&body) } else { (body, false) };
        Self {
            status: head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body,
            has_last_chunk,
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn is_whole(&self) -> bool {
        self.has_last_chunk
            || self.headers.get("content-length") == Some(&self.body.len().to_string())
    }
}

/// The contents of the whole chunks, and whether the empty one that ends a body is among them.
fn join_chunks(mut chunks: &[u8]) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    while let Some(end) = chunks.windows(2).position(|two| two == b"\r\n") {
        let len = usize::from_str_radix(str::from_utf8(&chunks[..end]).unwrap(), 16).unwrap();
        let Some(chunk) = chunks.split_off(..end + len + 4) else { break };
        if len == 0 {
            return (body, true);
        }
        body.extend(&chunk[end + 2..][..len]);
    }
    (body, false)
}
