//! Runs each check in a process of its own, since one bad launch spoils a CUDA context for good.

use std::fmt;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    /// Its time ran out.
    Stopped,
}

pub struct Finished {
    pub name: String,
    pub verdict: Verdict,
    pub took: Duration,
    /// All that it printed.
    pub output: String,
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.verdict {
            Verdict::Passed => "ok",
            Verdict::Failed => "FAILED",
            Verdict::Stopped => "STOPPED",
        };
        writeln!(f, "{word:7} {:5.1} s  {}", self.took.as_secs_f64(), self.name)?;
        self.output.lines().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many run at once.
    pub jobs: usize,
    /// Nothing starts or goes on after this.
    pub deadline: Instant,
    /// One that hangs takes no more than this from the others.
    pub each: Duration,
}

/// Starts them in order, and writes to `log` as each ends. Those that never start have no result.
pub fn run_all(
    names: &[String],
    command: &(dyn Fn(&str) -> Command + Sync),
    Limits { jobs, deadline, each }: Limits,
    log: &mut dyn Write,
) -> io::Result<Vec<Finished>> {
    let (next, (sender, receiver)) = (&AtomicUsize::new(0), mpsc::channel());
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, jobs.min(names.len())) {
            scope.spawn(move || {
                while Instant::now() < deadline
                    && let Some(name) = names.get(next.fetch_add(1, Ordering::Relaxed))
                {
                    let start = Instant::now();
                    let (verdict, output) = run(command(name), deadline.min(start + each))
                        .unwrap_or_else(|error| {
                            (Verdict::Failed, format!("it could not be run: {error}"))
                        });
                    _ = sender.send(Finished {
                        name: name.clone(),
                        verdict,
                        took: start.elapsed(),
                        output,
                    });
                }
            });
        }
        let report =
            |finished| write!(log, "{finished}").and_then(|()| log.flush()).map(|()| finished);
        receiver.into_iter().map(report).collect()
    })
}

fn run(mut command: Command, deadline: Instant) -> io::Result<(Verdict, String)> {
    // A pipe could fill, or be held open by a child of the child.
    let mut file = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?);
    let mut child = command.spawn()?;
    let verdict = loop {
        match child.try_wait()? {
            Some(status) if status.success() => break Verdict::Passed,
            Some(status) => {
                writeln!(file, "{status}")?;
                break Verdict::Failed;
            }
            None if Instant::now() >= deadline => {
                child.kill()?;
                child.wait()?;
                break Verdict::Stopped;
            }
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok((verdict, String::from_utf8_lossy(&output).into()))
}
