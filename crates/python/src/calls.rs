//! Work without the interpreter's lock, which Ctrl-C stops.
//!
//! Python runs a signal's handler only when its main thread asks. So the thread that computes asks
//! for itself, between steps, and a call needs no second thread.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use seafan::graph::Cancel;

use crate::errors::exception;

/// How long a call goes without asking. Each time, it may wait 5 ms for the lock.
const PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    /// When this thread's call asks next.
    static DUE: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What Python has raised during that call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Does `work` while other Python threads run. What Python raised meanwhile replaces its result.
pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> seafan::Result<T> + Send,
) -> PyResult<T> {
    let outer = DUE.replace(Some(Instant::now() + PAUSE));
    let outcome = py.detach(work);
    DUE.set(outer);
    RAISED.take().map_or_else(|| outcome.map_err(|error| exception(py, error)), Err)
}

/// Goes back into Python from [`detached`] work. An exception there interrupts the work.
pub fn call_back(call: impl FnOnce(Python<'_>) -> PyResult<()>) {
    if RAISED.with_borrow(Option::is_none) {
        RAISED.set(Python::try_attach(call).and_then(Result::err));
    }
}

/// Whether this thread's work should stop.
pub fn is_interrupted() -> bool {
    if DUE.get().is_some_and(|due| due <= Instant::now()) {
        call_back(|py| py.check_signals());
        DUE.set(Some(Instant::now() + PAUSE));
    }
    RAISED.with_borrow(Option::is_some)
}

/// The signal that stops the runs of an interrupted thread, and of no other.
pub fn interruption() -> Cancel {
    Cancel::when(is_interrupted)
}

/// Issues a `UserWarning` from [`detached`] work.
pub fn warn(text: &str) {
    call_back(|py| py.import("warnings")?.call_method1("warn", (text,)).map(drop));
}
