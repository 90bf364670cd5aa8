//! Reads batches ahead of their use, on other threads.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

use seafan_graph::Result;
use seafan_tensor::Tensor;

/// Each thread holds up to two batches.
const MOST_THREADS: usize = 8;

type Batch = Result<Vec<Tensor>>;

/// Threads that take the batches in turn. They end when it is dropped.
pub(super) struct Loader {
    read: Arc<dyn Fn(usize) -> Batch + Send + Sync>,
    /// Where the system starts no thread, the caller reads that one's batches itself.
    threads: Vec<Option<(Receiver<Batch>, JoinHandle<()>)>>,
    taken: usize,
}

impl Loader {
    /// Starts on `read` of each number below `count`.
    pub fn start(count: usize, read: impl Fn(usize) -> Batch + Send + Sync + 'static) -> Loader {
        let lanes =
            thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS).min(count);
        let read = Arc::new(read);
        let start = |lane: usize| {
            let ((sender, receiver), read) = (sync_channel(1), read.clone());
            let work =
                move || _ = (lane..count).step_by(lanes).try_for_each(|own| sender.send(read(own)));
            Some((receiver, thread::Builder::new().name("seafan-loader".into()).spawn(work).ok()?))
        };
        Loader { threads: (0..lanes).map(start).collect(), read, taken: 0 }
    }

    /// The next batch. If reading it panicked, so does this.
    pub fn next(&mut self) -> Batch {
        let (number, lanes) = (self.taken, self.threads.len());
        self.taken += 1;
        let thread = &mut self.threads[number % lanes];
        let Some((receiver, _)) = thread else { return (self.read)(number) };
        receiver.recv().unwrap_or_else(|_| {
            let ended = thread.take().and_then(|(_, handle)| handle.join().err());
            std::panic::resume_unwind(ended.expect("only a panic ends a thread early"))
        })
    }
}
