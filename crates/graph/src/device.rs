//! What a device provides.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seafan_tensor::{TensorView, TensorViewMut};

use crate::{Cancel, Function, LockedStates, Precision, Result, State, WithCancel, WithPrecision};

/// Something that runs programs: a processor, a GPU or the reference interpreter.
pub trait Device: Send + Sync {
    /// A compiler for one program, whose plans may share memory and packed weights.
    fn compiler(&self) -> Result<Box<dyn Compiler>>;

    /// The same device, on which products round their operands as `precision` says.
    ///
    /// ```
    /// # use seafan_graph::{Device, Interpreter, Precision};
    /// let device = Interpreter.precision(Precision::Bf16);
    /// assert_eq!(device.chosen_precision(), Some(Precision::Bf16));
    /// ```
    #[must_use]
    fn precision(self, precision: Precision) -> WithPrecision<Self>
    where
        Self: Sized,
    {
        WithPrecision { device: self, precision }
    }

    /// The same device, on which each program keeps its arena within so many bytes, by computing
    /// values again. Results keep their bits. Where that can't be done, planning fails, and says
    /// the least that can. The interpreter has no arena, and ignores it.
    #[must_use]
    fn memory(self, bytes: usize) -> WithMemory<Self>
    where
        Self: Sized,
    {
        WithMemory { device: self, bytes }
    }

    /// The same device, whose programs listen to `cancel` until they are given another signal. That
    /// reaches those which a call compiles for itself, as in quantizing.
    #[must_use]
    fn cancel_on(self, cancel: &Cancel) -> WithCancel<Self>
    where
        Self: Sized,
    {
        WithCancel { device: self, cancel: cancel.clone() }
    }

    /// What [`Device::precision`] was last given. A device that wraps another passes this on.
    fn chosen_precision(&self) -> Option<Precision> {
        None
    }

    /// The same for [`Device::cancel_on`].
    fn chosen_cancel(&self) -> Option<&Cancel> {
        None
    }
}

macro_rules! device_behind {
    ($($pointer:ty),*) => {$(
        impl<D: Device + ?Sized> Device for $pointer {
            fn compiler(&self) -> Result<Box<dyn Compiler>> {
                (**self).compiler()
            }

            fn chosen_precision(&self) -> Option<Precision> {
                (**self).chosen_precision()
            }

            fn chosen_cancel(&self) -> Option<&Cancel> {
                (**self).chosen_cancel()
            }
        }
    )*};
}

device_behind!(&D, Box<D>, Arc<D>);

/// A device with a budget. See [`Device::memory`].
#[derive(Clone, Copy, Debug)]
pub struct WithMemory<D> {
    device: D,
    bytes: usize,
}

impl<D: Device> Device for WithMemory<D> {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        let mut compiler = self.device.compiler()?;
        compiler.set_memory(self.bytes);
        Ok(compiler)
    }

    fn chosen_precision(&self) -> Option<Precision> {
        self.device.chosen_precision()
    }

    fn chosen_cancel(&self) -> Option<&Cancel> {
        self.device.chosen_cancel()
    }
}

/// Makes the plans of one program.
pub trait Compiler: Send {
    /// Compiles a function whose sizes are all numbers. It reads no state.
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>>;

    /// Comes before any plan. A compiler with no faster way to multiply may ignore it.
    fn set_precision(&mut self, _precision: Precision) {}

    /// Comes before any plan, and gives the most bytes of its arena, if it has one.
    fn set_memory(&mut self, _bytes: usize) {}

    /// Names the large tables that what it plans next both looks up and multiplies by, perhaps in
    /// different layers. That only lets it save memory.
    fn set_tied_tables(&mut self, _tables: &[State]) {}

    /// If its plans have [`Plan::with_weights`], calls `plan` for each of `count` kinds of layer,
    /// perhaps on several threads. If it doesn't, it is asked to plan all layers as one function.
    fn plan_layers(&mut self, _count: usize, _plan: &(dyn Fn(usize, &mut dyn Compiler) + Sync)) {}
}

/// A function compiled for one set of sizes. Several threads may run it at once.
pub trait Plan: Send + Sync {
    /// Runs one step. If it fails, no state has changed.
    fn run(&self, arguments: Arguments<'_, '_>) -> Result<()>;

    /// The same plan, reading `own(state)` in the place of each state.
    fn with_weights(&self, _own: &dyn Fn(&State) -> State) -> Result<Box<dyn Plan>> {
        refuse!(Unsupported, "this device's plans are for their own weights")
    }

    /// Starts timing each step afresh, or stops. A plan that can't leaves the times at zero.
    fn time_steps(&self, _on: bool) {}

    /// Its tape, and the memory that it needs.
    fn report(&self) -> Report;
}

/// What a [`Plan`] runs on. The views are row-major and have the function's types.
pub struct Arguments<'a, 'o> {
    /// The function's inputs.
    pub inputs: &'a [TensorView<'a>],
    /// Room for its outputs.
    pub outputs: &'a mut [TensorViewMut<'o>],
    /// The states that it reads and writes.
    pub states: &'a mut LockedStates,
    /// A plan may check this, until it first writes state.
    pub cancel: &'a Cancel,
}

/// A plan's tape and memory. It prints as a listing.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The steps, in order.
    pub steps: Vec<StepReport>,
    /// The one block that holds all intermediate values and scratch space.
    pub arena_bytes: usize,
    /// What is derived from weights and constants alone, and kept between steps.
    pub derived_bytes: usize,
    /// The weights and other state that the program reads or writes. A plan may leave it at 0.
    pub state_bytes: usize,
}

/// One step of a tape.
#[derive(Clone, Debug, Default)]
pub struct StepReport {
    /// What it does, and to which buffers.
    pub description: String,
    /// The layer or operation that it came from.
    pub origin: String,
    /// Floating-point operations in one run of the program.
    pub flops: u64,
    /// The time that it took while steps were timed. That of a branch or a loop is in its body's.
    pub time: Duration,
    /// Whether it has no kernel, and runs on the reference interpreter.
    pub interpreted: bool,
    /// Whether it derives something from the weights, and runs only when one of them has changed.
    pub once: bool,
}

impl Report {
    /// Adds steps that run only when a weight has changed, and keep `derived_bytes` of results.
    #[doc(hidden)]
    pub fn add_prologue(&mut self, steps: Vec<StepReport>, derived_bytes: usize) {
        for step in steps {
            let description = format!("once: {}", step.description);
            self.steps.push(StepReport { description, flops: 0, once: true, ..step });
        }
        self.derived_bytes += derived_bytes;
    }

    /// With the steps of a plan that runs next, in the same arena.
    pub(crate) fn then(mut self, next: Report) -> Report {
        self.steps.extend(next.steps);
        self.derived_bytes += next.derived_bytes;
        Report { arena_bytes: self.arena_bytes.max(next.arena_bytes), ..self }
    }

    /// How many steps run on the reference interpreter.
    pub fn interpreted_steps(&self) -> usize {
        self.steps.iter().filter(|step| step.interpreted).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.origin.chars().count()).max().unwrap_or(0);
        for (index, StepReport { description, origin, .. }) in self.steps.iter().enumerate() {
            writeln!(f, "{index:4}  {origin:width$}  {description}")?;
        }
        writeln!(f, "{} steps, {} on the interpreter", self.steps.len(), self.interpreted_steps())?;
        let Report { arena_bytes, derived_bytes, state_bytes, .. } = self;
        write!(
            f,
            "bytes: {arena_bytes} of arena, {state_bytes} of state, {derived_bytes} derived from state"
        )
    }
}
