//! Gathers the commands of one run.

use std::time::Duration;

use seafan_graph::Result;

use crate::backend::{Action, Address, Backend, Command, Queue};

/// The most commands that are recorded, or held back.
pub(crate) const MOST_COMMANDS: usize = 1 << 15;

/// Collects commands, and runs those so far when it must.
pub(crate) struct Emitter<'a> {
    pub commands: Vec<Command>,
    pub backend: &'a dyn Backend,
    pub queue: &'a mut dyn Queue,
    /// The time so far of each line of the tape, while steps are timed.
    pub times: Option<&'a mut [Duration]>,
}

impl Emitter<'_> {
    pub fn push(&mut self, command: Command) -> Result<()> {
        if command.reads.iter().chain(&command.writes).any(|range| !range.is_empty()) {
            self.commands.push(command);
        }
        if self.commands.len() > 2 * MOST_COMMANDS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let commands = std::mem::take(&mut self.commands);
        let Some(times) = &mut self.times else { return self.queue.run(&commands) };
        for (command, time) in commands.iter().zip(self.queue.time(&commands)?) {
            command.line.into_iter().for_each(|line| times[line] += time);
        }
        Ok(())
    }

    /// Whether any of so many bytes is set, once all commands so far have run.
    pub fn is_set(&mut self, address: Address, len: usize) -> Result<bool> {
        self.flush()?;
        let mut bytes = [0; 8];
        self.backend.download(address, &mut bytes[..len])?;
        Ok(bytes != [0; 8])
    }

    pub fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<()> {
        self.push(Command::transfer(Action::Copy, Some(from), Some(to), bytes))
    }
}
