//! Reads the JSON that `torch.profiler` exports. All times are in nanoseconds.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Fallible;

/// A `record_function` on the host, which becomes a span.
pub struct Annotation {
    pub name: String,
    pub thread: String,
    pub time: Range<u64>,
    pub id: Option<u64>,
}

pub struct Launch {
    pub thread: String,
    pub time: u64,
    pub is_graph: bool,
}

/// A call that can block the host.
pub struct BlockingCall {
    /// The driver's function, which is behind it if it is a call to the runtime.
    pub function: &'static CStr,
    pub thread: String,
    pub time: Range<u64>,
    pub correlation: u32,
}

/// The names that a trace has for the blocking functions that the double knows.
const BLOCKING: [(&str, &CStr); 7] = [
    ("cudaDeviceSynchronize", c"cuCtxSynchronize"),
    ("cudaStreamSynchronize", c"cuStreamSynchronize"),
    ("cudaEventSynchronize", c"cuEventSynchronize"),
    ("cudaMalloc", c"cuMemAlloc_v2"),
    ("cudaFree", c"cuMemFree_v2"),
    ("cudaMemcpyAsync", c"cuMemcpyAsync"),
    ("cuModuleLoadData", c"cuModuleLoadData"),
];

/// A kernel, a copy or a set.
pub struct Operation {
    /// It is the `kind` of a snapshot's row.
    pub kind: &'static str,
    pub name: String,
    pub time: Range<u64>,
    pub device: u32,
    pub stream: u32,
    pub bytes: u64,
    pub correlation: u32,
}

/// When an annotation's work ran on one stream, as PyTorch worked it out.
pub struct GpuRange {
    pub annotation: Option<u64>,
    pub stream: String,
    pub time: Range<u64>,
}

#[derive(Default)]
pub struct Trace {
    pub annotations: Vec<Annotation>,
    /// The driver calls that have operations, by their correlation ids.
    pub launches: HashMap<u32, Launch>,
    pub blocking_calls: Vec<BlockingCall>,
    pub operations: Vec<Operation>,
    pub ranges: Vec<GpuRange>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(rename = "traceEvents", borrow)]
    events: Vec<Event<'a>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(default)]
    cat: String,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    dur: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    correlation: u32,
    device: u32,
    stream: u32,
    bytes: u64,
    #[serde(rename = "External id")]
    external_id: Option<u64>,
}

/// Reads microseconds as a decimal, since an `f64` would lose the nanoseconds of a date.
fn nanoseconds(number: Option<&RawValue>) -> Option<u64> {
    let text = number?.get().trim_matches('"');
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<3.3}").parse().ok()
}

impl Event<'_> {
    fn time(&self) -> Fallible<Range<u64>> {
        let times = nanoseconds(self.ts).zip(nanoseconds(self.dur));
        let range = times.and_then(|(start, length)| Some(start..start.checked_add(length)?));
        Ok(range.ok_or_else(|| format!("the event {:?} has a bad `ts` or `dur`", self.name))?)
    }

    fn arguments(&self) -> Fallible<Arguments> {
        Ok(serde_json::from_str(self.args.map_or("{}", RawValue::get))?)
    }

    fn track(&self) -> String {
        self.tid.map_or("", RawValue::get).trim_matches('"').to_owned()
    }

    fn operation(&self, kind: &'static str) -> Fallible<Operation> {
        let Arguments { correlation, device, stream, bytes, .. } = self.arguments()?;
        let (name, time) = (self.name.clone(), self.time()?);
        Ok(Operation { kind, name, time, device, stream, bytes, correlation })
    }
}

impl Trace {
    pub fn open(path: &Path) -> Fallible<Self> {
        let mut bytes = std::fs::read(path)?;
        if path.extension().is_some_and(|end| end == "gz") {
            let packed = std::mem::take(&mut bytes);
            flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes)?;
        }
        Self::parse(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn parse(json: String) -> Fallible<Self> {
        // PyTorch leaves control characters in its strings, which JSON forbids.
        let json = json.replace(|each: char| each.is_ascii_control(), " ");
        let file: File<'_> = serde_json::from_str(&json)
            .map_err(|error| format!("this is not a PyTorch trace: {error}"))?;
        let mut trace = Self::default();
        file.events.iter().try_for_each(|event| trace.add(event))?;
        if trace.operations.is_empty() {
            return Err("it has no kernel, copy or set; profile with ProfilerActivity.CUDA".into());
        }
        let mut calls = std::mem::take(&mut trace.launches);
        let used = trace.operations.iter().filter_map(|each| calls.remove_entry(&each.correlation));
        trace.launches = used.collect();
        Ok(trace)
    }

    fn add(&mut self, event: &Event<'_>) -> Fallible {
        match event.cat.as_str() {
            "kernel" => self.operations.push(event.operation("kernel")?),
            "gpu_memcpy" => self.operations.push(event.operation("copy")?),
            "gpu_memset" => self.operations.push(event.operation("set")?),
            "cuda_runtime" | "cuda_driver" => {
                let (thread, time, correlation) =
                    (event.track(), event.time()?, event.arguments()?.correlation);
                let is_graph = event.name.contains("GraphLaunch");
                self.launches.insert(
                    correlation,
                    Launch { thread: thread.clone(), time: time.start, is_graph },
                );
                if let Some(&(_, function)) = BLOCKING.iter().find(|(name, _)| *name == event.name)
                {
                    self.blocking_calls.push(BlockingCall { function, thread, time, correlation });
                }
            }
            "user_annotation" => self.annotations.push(Annotation {
                name: event.name.clone(),
                thread: event.track(),
                time: event.time()?,
                id: event.arguments()?.external_id,
            }),
            "gpu_user_annotation" => self.ranges.push(GpuRange {
                annotation: event.arguments()?.external_id,
                stream: event.track(),
                time: event.time()?,
            }),
            _ => {}
        }
        Ok(())
    }

    /// The annotations that were open at an operation's launch, with the innermost last.
    pub fn open_at_launch(&self, operation: &Operation) -> Vec<&Annotation> {
        let Some(launch) = self.launches.get(&operation.correlation) else { return Vec::new() };
        self.open_at(&launch.thread, launch.time)
    }

    /// The annotations that are open on a thread at some time, with the innermost last.
    pub fn open_at(&self, thread: &str, time: u64) -> Vec<&Annotation> {
        let is_open = |each: &&Annotation| each.time.contains(&time) && each.thread == thread;
        let mut open = Vec::from_iter(self.annotations.iter().filter(is_open));
        open.sort_by_key(|each| (each.time.start, std::cmp::Reverse(each.time.end)));
        open
    }
}
