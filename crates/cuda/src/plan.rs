//! The plans of one program, and what they share.

use std::sync::Arc;

use parking_lot::Mutex;
use seafan_compile::{Hoisted, Prologues, Sources, hoist};
use seafan_graph::{Arguments, Compiler, Function, Plan, Precision, Report, Result};

use crate::backend::{Address, Allocation, Backend};
use crate::context::Options;
use crate::convolution::make_regular;
use crate::job::{Job, Shared, bytes};
use crate::product::Rounding;

pub(crate) struct CudaCompiler {
    backend: Arc<dyn Backend>,
    options: Options,
    shared: Arc<Mutex<Shared>>,
    prologues: Prologues<Function, Mutex<Prologue>>,
}

impl CudaCompiler {
    pub fn new(backend: Arc<dyn Backend>, rounding: Rounding) -> Result<CudaCompiler> {
        let shared = Arc::new(Mutex::new(Shared::new(&backend)?));
        let options = Options { rounding, budget: None };
        Ok(CudaCompiler { backend, options, shared, prologues: Prologues::default() })
    }
}

impl Compiler for CudaCompiler {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let wide = function.expand(&|_, _| false)?.widen_halves()?;
        let plain = make_regular(&wide.decode_rows_taken()?.compute_parts_read()?)?;
        let (Hoisted { prologues, main }, backend, options) =
            (hoist(&plain), &self.backend, self.options);
        let compile = |function: &Function| {
            let allocate = |&output| Allocation::new(backend, bytes(function.ty(output)));
            Ok(Mutex::new(Prologue {
                results: function.outputs().iter().map(allocate).collect::<Result<_>>()?,
                // As on the CPU, the budget is for the steps of each run.
                job: Job::compile(function, 0, 0, backend, Options { budget: None, ..options })?,
                sources: Sources::of(function.states()),
            }))
        };
        let prologues = prologues.into_iter().map(|own| self.prologues.share(own, compile));
        let prologues = prologues.collect::<Result<_>>()?;
        let job =
            Job::compile(&main, function.inputs().len(), main.outputs().len(), backend, options)?;
        let (job, shared) = (Mutex::new(job), self.shared.clone());
        Ok(Box::new(CudaPlan { job, prologues, derived: Mutex::default(), shared }))
    }

    fn set_precision(&mut self, precision: Precision) {
        self.options.rounding =
            if precision == Precision::Bf16 { Rounding::Bf16 } else { Rounding::None };
    }

    fn set_memory(&mut self, bytes: usize) {
        self.options.budget = Some(bytes);
    }
}

struct Prologue {
    job: Job,
    results: Vec<Allocation>,
    sources: Sources,
}

/// Threads that share it take turns.
struct CudaPlan {
    job: Mutex<Job>,
    prologues: Vec<Arc<Mutex<Prologue>>>,
    /// The addresses of the prologues' results.
    derived: Mutex<Vec<Address>>,
    shared: Arc<Mutex<Shared>>,
}

impl Plan for CudaPlan {
    fn run(&self, Arguments { inputs, outputs, states, .. }: Arguments<'_, '_>) -> Result<()> {
        let (shared, derived) = (&mut *self.shared.lock(), &mut *self.derived.lock());
        derived.clear();
        for prologue in &self.prologues {
            let Prologue { job, results, sources } = &mut *prologue.lock();
            sources.refresh(states, |states| {
                job.run((&[], &[]), (&mut [], results), states, shared)
            })?;
            derived.extend(results.iter().map(|result| result.address));
        }
        self.job.lock().run((inputs, derived), (outputs, &[]), states, shared)
    }

    fn time_steps(&self, on: bool) {
        self.job.lock().time_steps(on);
    }

    fn report(&self) -> Report {
        let mut report = Report { arena_bytes: self.job.lock().arena_bytes(), ..Report::default() };
        for prologue in &self.prologues {
            let Prologue { job, results, .. } = &*prologue.lock();
            report.add_prologue(job.report(), results.iter().map(|result| result.bytes).sum());
            report.arena_bytes = report.arena_bytes.max(job.arena_bytes());
        }
        report.steps.extend(self.job.lock().report());
        report
    }
}
