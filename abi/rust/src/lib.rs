//! Write a mod in Rust. Build it as a `cdylib`, for `wasm32-unknown-unknown`.
//!
//! ```ignore
//! use modhost::{deny, Api, Data, Next, Outcome};
//!
//! modhost::hooks! {
//!     on "tool.call" {"tool": "Bash"} => guard;
//! }
//!
//! async fn guard(_api: Api, e: Data, next: Next) -> Outcome {
//!     match e["command"].as_str() {
//!         Some(command) if command.contains("sudo") => deny("Run it without sudo."),
//!         _ => next.pass(),
//!     }
//! }
//! ```

use std::fmt::{self, Display};
use std::panic::Location;
use std::rc::Rc;

pub use data::{Data, View};
pub use serde_json::{self, json, Value};

mod data;
#[doc(hidden)]
pub mod pump;

/// What a hook returns. An `Err` fails the hook, and the mod stays; a panic crashes the mod.
pub type Outcome = Result<Answer, Error>;

/// Made by [`answer`], [`deny`], [`Next::pass`] or [`Next::rewrite`].
pub struct Answer(Ending);

enum Ending {
    Result(Data),
    Pass,
    Rewrite(Data),
}

/// End the hook with this result: a [`Value`], or [`Data`] such as that of [`Next::run`].
pub fn answer(result: impl Into<Data>) -> Outcome {
    Ok(Answer(Ending::Result(result.into())))
}

/// End the hook with `{"deny": why}`.
pub fn deny(why: impl Display) -> Outcome {
    answer(json!({ "deny": why.to_string() }))
}

/// A rejected call, or any error that `?` met.
#[derive(Debug)]
pub struct Error {
    pub name: String,
    pub message: String,
    /// Such as `"refused"`. Empty unless the host gave one.
    pub code: String,
    place: String,
    rejected_next: u64, // The id of the `next` whose rejection this is, or 0.
}

impl Error {
    #[track_caller]
    pub fn new(message: impl Display) -> Self {
        let caller = Location::caller();
        Error {
            name: "Error".into(),
            message: message.to_string(),
            code: String::new(),
            place: format!("{}:{}", caller.file(), caller.line()),
            rejected_next: 0,
        }
    }
}

impl<E: std::error::Error> From<E> for Error {
    #[track_caller]
    fn from(error: E) -> Self {
        Error::new(error)
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.name, self.message)
    }
}

/// The mod's `$`.
#[derive(Clone, Copy)]
pub struct Api {
    run: u64,
}

impl Api {
    /// `api.call("store.set", json!(["key", 1])).await?`. The name must be declared in `"calls"`.
    pub async fn call(self, name: &str, arguments: impl Into<Data>) -> Result<Data, Error> {
        let (_, reply) = pump::ask(|id| ("call", self.run, id, name), Some(arguments.into()));
        reply.await
    }

    /// The options that the mod was loaded with.
    pub fn options(self) -> Rc<Value> {
        pump::options()
    }
}

/// The rest of the chain.
pub struct Next {
    run: u64,
    /// `{event, origin, budgetMs}`. A catch handler's also has `error` and `called`.
    pub context: Value,
}

impl Next {
    /// Pass the event on, and end the hook with whatever comes back. This is the fastest way.
    pub fn pass(&self) -> Outcome {
        Ok(Answer(Ending::Pass))
    }

    /// The same, with another event.
    pub fn rewrite(&self, e: impl Into<Data>) -> Outcome {
        Ok(Answer(Ending::Rewrite(e.into())))
    }

    /// Pass the event on, and wait for the result.
    pub async fn run(&self) -> Result<Data, Error> {
        self.wait(None).await
    }

    /// The same, with another event.
    pub async fn run_with(&self, e: impl Into<Data>) -> Result<Data, Error> {
        self.wait(Some(e.into())).await
    }

    async fn wait(&self, e: Option<Data>) -> Result<Data, Error> {
        let (id, reply) = pump::ask(|id| ("next", self.run, id, ()), e);
        pump::note_next(self.run, id);
        match reply.await {
            Ok(result) => Ok(Data { next_id: id, ..result }),
            Err(error) => Err(Error { rejected_next: id, ..error }),
        }
    }
}

/// Like `println!`, which `wasm32-unknown-unknown` discards, but to the mod's log.
#[macro_export]
macro_rules! log {
    ($($format:tt)*) => { $crate::pump::write_line(1, format!($($format)*)) };
}

/// Declares the mod's hooks, outermost first, and what it uses. Write it once.
///
/// ```ignore
/// modhost::hooks! {
///     declare {"calls": ["store.get"]};
///     on "tool.call" {"tool": "Bash"} => guard, catch failed;
///     on "session.start" => start;
/// }
/// ```
///
/// The parts in braces are strict JSON. `declare`, the matcher and `catch` may be left out.
#[macro_export]
macro_rules! hooks {
    (
        $(declare { $($declared:tt)* };)?
        $(on $pattern:literal $({ $($matcher:tt)* })? => $hook:path $(, catch $handler:path)?;)*
    ) => {
        const _: () = {
            const TEXT: &str = concat!(
                "{\"abi\":1}\0",
                $("{", stringify!($($declared)*), "}\0",)?
                $(
                    "{\"hooks\":[{\"pattern\":\"", $pattern, "\"",
                    $(",\"matcher\":{", stringify!($($matcher)*), "}",)?
                    $($crate::hooks!(@catches $handler),)?
                    "}]}\0",
                )*
            );
            #[cfg_attr(target_family = "wasm", link_section = "modhost")]
            #[used]
            static DECLARATION: [u8; TEXT.len()] = $crate::pump::as_lines(TEXT);

            #[no_mangle]
            extern "C" fn modhost_reserve(size: usize) -> *mut u8 {
                $crate::pump::reserve(size)
            }

            #[no_mangle]
            extern "C" fn modhost_step(size: usize) -> u64 {
                $crate::pump::step(size, &[$(&[
                    |api, e, next| Box::pin($hook(api, e, next)),
                    $(|api, e, next| Box::pin($handler(api, e, next)),)?
                ]),*])
            }
        };
    };
    (@catches $handler:path) => { ",\"catches\":true" };
}
