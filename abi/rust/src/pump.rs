//! The guest's side of the ABI: each run is a future, polled when a step for it arrives.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::Future;
use std::mem::{replace, take};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use serde::Serialize;

use crate::{Answer, Api, Data, Ending, Error, Next, Outcome, Value, View};

const START: u64 = 0;
const RESOLVE: u64 = 1;
const REJECT: u64 = 2;
const ABORT: u64 = 5;
const LOAD: u64 = 8;
const HANDLER_MODE: u64 = 2;
const EMPTY_ARRAY: [u8; 5] = [0xdd, 0, 0, 0, 0]; // Wide, so that its count can be filled in last.

type Run = Pin<Box<dyn Future<Output = Outcome>>>;
pub type Hook = fn(Api, Data, Next) -> Run;

#[derive(Default)]
struct State {
    input: Vec<u8>,
    output: Vec<u8>,
    messages: u32,
    options: Rc<Value>,
    runs: BTreeMap<u64, Run>,
    latest_next: BTreeMap<u64, u64>, // Its id, by run.
    last_id: u64,
    replies: BTreeMap<u64, Slot>,
    woken: Vec<u64>,
}

enum Slot {
    Waiting(Option<Waker>),
    Filled(Result<Data, Error>),
}

thread_local!(static STATE: RefCell<State> = RefCell::default());

fn state<T>(action: impl FnOnce(&mut State) -> T) -> T {
    STATE.with(|state| action(&mut state.borrow_mut()))
}

pub(crate) fn options() -> Rc<Value> {
    state(|state| state.options.clone())
}

pub(crate) fn note_next(run: u64, id: u64) {
    state(|state| state.latest_next.insert(run, id));
}

fn send(message: impl Serialize) {
    send_with(message, None)
}

/// `message` is a short tuple, and `last` is one more field for it.
fn send_with(message: impl Serialize, last: Option<&Data>) {
    state(|state| {
        let start = state.output.len();
        rmp_serde::encode::write(&mut state.output, &message).expect("a message is JSON");
        if let Some(last) = last {
            state.output[start] += 1;
            state.output.extend_from_slice(&last.bytes);
        }
        state.messages += 1;
    })
}

/// Send a message that has an id, and give that id and the future of its reply.
pub(crate) fn ask<M: Serialize>(head: impl FnOnce(u64) -> M, last: Option<Data>) -> (u64, Reply) {
    let id = state(|state| {
        state.last_id += 1;
        state.replies.insert(state.last_id, Slot::Waiting(None));
        state.last_id
    });
    send_with(head(id), last.as_ref());
    (id, Reply(id))
}

pub(crate) struct Reply(u64);

impl Future for Reply {
    type Output = Result<Data, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        state(|state| match state.replies.remove(&self.0) {
            Some(Slot::Filled(result)) => Poll::Ready(result),
            _ => {
                state.replies.insert(self.0, Slot::Waiting(Some(context.waker().clone())));
                Poll::Pending
            }
        })
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(Slot::Waiting(_)) = state(|state| state.replies.remove(&self.0)) {
            send(("close", self.0));
        }
    }
}

fn fill(id: u64, result: Result<Data, Error>) {
    let before = state(|state| Some(replace(state.replies.get_mut(&id)?, Slot::Filled(result))));
    if let Some(Slot::Waiting(Some(waker))) = before {
        waker.wake();
    }
}

struct RunWaker(u64);

impl Wake for RunWaker {
    fn wake(self: Arc<Self>) {
        state(|state| state.woken.push(self.0));
    }
}

/// Poll a run, and send its answer if it has one. True if it passed its event on unchanged.
fn poll(run: u64, mut future: Run) -> bool {
    let waker = Waker::from(Arc::new(RunWaker(run)));
    let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) else {
        state(|state| state.runs.insert(run, future));
        return false;
    };
    let latest_next = state(|state| state.latest_next.remove(&run));
    match &outcome {
        Ok(Answer(Ending::Result(it))) if latest_next == Some(it.next_id) => send(("relay", run)),
        Ok(Answer(Ending::Result(result))) => send_with(("return", run), Some(result)),
        Ok(Answer(Ending::Pass)) => send(("tail", run)),
        Ok(Answer(Ending::Rewrite(e))) => send_with(("tail", run), Some(e)),
        Err(e) => send(("throw", run, &e.name, &e.message, &e.place, e.rejected_next)),
    }
    matches!(outcome, Ok(Answer(Ending::Pass)))
}

fn number(value: &View) -> u64 {
    value.as_i64().expect("the host sends a number here") as u64
}

fn decoded(value: &View) -> Value {
    value.parse().expect("the host sends JSON")
}

fn rejection(error: &View) -> Error {
    let text = |key: &str| error[key].as_str().unwrap_or("").to_owned();
    let (name, message, code) = (text("name"), text("message"), text("code"));
    Error { name, message, code, place: String::new(), rejected_next: 0 }
}

pub fn reserve(size: usize) -> *mut u8 {
    state(|state| {
        state.input = Vec::new();
        if state.input.try_reserve_exact(size).is_err() {
            return std::ptr::null_mut();
        }
        state.input.resize(size, 0);
        state.input.as_mut_ptr()
    })
}

/// Each of `hooks` is a hook, and then its catch handler if it has one.
pub fn step(size: usize, hooks: &[&[Hook]]) -> u64 {
    let input = state(|state| {
        state.messages = 0;
        state.output.clear();
        state.output.extend(EMPTY_ARRAY);
        take(&mut state.input)
    });
    let step: Vec<&View> = View::new(&input[..size]).items().collect();
    let (kind, run, mut passed) = (number(step[0]), number(step[1]), false);
    match (kind, &step[4..]) {
        (START, &[hook, mode, context, e]) => {
            let hook = hooks[number(hook) as usize][usize::from(number(mode) == HANDLER_MODE)];
            let next = Next { run, context: decoded(context) };
            passed = poll(run, hook(Api { run }, e.into(), next));
        }
        (RESOLVE, &[id, value, ..]) => fill(number(id), Ok(value.into())),
        (REJECT, &[id, error, ..]) => fill(number(id), Err(rejection(error))),
        (ABORT, _) => {
            state(|state| state.latest_next.remove(&run));
            if state(|state| state.runs.remove(&run)).is_some() {
                send(("return", run));
            }
        }
        (LOAD, &[program]) => {
            std::panic::set_hook(Box::new(|panic| write_line(2, panic.to_string())));
            state(|state| state.options = Rc::new(decoded(&program["options"])));
            send(("return", run));
        }
        _ => {}
    }
    while let Some(woken) = state(|state| state.woken.pop()) {
        if let Some(future) = state(|state| state.runs.remove(&woken)) {
            passed |= poll(woken, future) && woken == run;
        }
    }
    state(|state| {
        state.input = input;
        state.output[1..EMPTY_ARRAY.len()].copy_from_slice(&state.messages.to_be_bytes());
        let reply: &[u8] = if passed && state.messages == 1 { b"p" } else { &state.output };
        (reply.as_ptr() as u64) << 32 | reply.len() as u64
    })
}

/// Through WASI, which the host has even for a target whose standard library does not use it.
#[cfg(target_family = "wasm")]
pub fn write_line(stream: u32, text: String) {
    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    extern "C" {
        fn fd_write(fd: u32, buffers: *const [usize; 2], count: usize, written: *mut usize) -> u32;
    }
    let buffers = [text.as_str(), "\n"].map(|part| [part.as_ptr() as usize, part.len()]);
    // SAFETY: each buffer is the address and length of a string that outlives the call.
    unsafe { fd_write(stream, buffers.as_ptr(), buffers.len(), &mut 0) };
}

#[cfg(not(target_family = "wasm"))]
pub fn write_line(_stream: u32, text: String) {
    eprintln!("{text}");
}

/// `stringify!` may wrap its text, so `hooks!` ends each line of the declaration with a NUL.
pub const fn as_lines<const N: usize>(text: &str) -> [u8; N] {
    let (mut bytes, mut at) = ([0; N], 0);
    while at < N {
        bytes[at] = match text.as_bytes()[at] {
            b'\n' => b' ',
            0 => b'\n',
            byte => byte,
        };
        at += 1;
    }
    bytes
}
