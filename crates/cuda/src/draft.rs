//! Lists the entries of a tape, before its kernels are compiled and its memory is planned.

use std::sync::Arc;

use seafan_compile::{Home, Schedule, Work};
use seafan_graph::primitives::Control;
use seafan_graph::{Result, StepReport};

use crate::backend::Routine;
use crate::choose::{Argument, Chosen, Launch, choose};
use crate::context::Context;
use crate::control::Nested;
use crate::generate::{Kernel, Source};

pub(crate) struct Draft {
    pub pending: Pending,
    pub arguments: Vec<Argument>,
    /// Its step of the schedule, and its line of the printed tape.
    pub step: usize,
    pub line: usize,
}

pub(crate) enum Pending {
    Kernel(Source),
    Library(Arc<dyn Routine>),
    Nested(Box<Nested>),
}

impl Draft {
    /// What must be compiled for it.
    pub fn source(&self) -> Option<&Source> {
        if let Pending::Kernel(source) = &self.pending { Some(source) } else { None }
    }
}

/// The entries of all steps, and the scratch bytes that each step needs.
pub(crate) fn draft(
    schedule: &Schedule,
    context: &mut Context<'_>,
) -> Result<(Vec<Draft>, Vec<usize>)> {
    let (mut drafts, mut scratch) = (Vec::new(), vec![0; schedule.steps.len()]);
    for (index, step) in schedule.steps.iter().enumerate() {
        // A loop's line comes before those of its body.
        let line = context.lines.len();
        context.lines.push(StepReport { origin: step.origin.to_string(), ..StepReport::default() });
        let mut add = |pending, arguments, bytes: usize| {
            scratch[index] = scratch[index].max(bytes);
            drafts.push(Draft { pending, arguments, step: index, line });
        };
        let description = if let Work::Call(call) = &step.work
            && let Some(control) = call.node.op.get::<Control>()
        {
            let nested = Nested::compile(control, call, schedule, context)?;
            let operands = call.operands.iter().map(|view| Argument::of(view, false));
            let results = call.results.iter().flatten().map(|view| Argument::of(view, true));
            let arguments = operands.chain(results).chain([Argument::SCRATCH]).collect();
            let (description, bytes) =
                (nested.nesting.repetition.to_string(), nested.scratch_bytes());
            add(Pending::Nested(Box::new(nested)), arguments, bytes);
            description
        } else {
            let Chosen { launches, description, flops } = choose(step, schedule, context)?;
            context.lines[line].flops = flops.saturating_mul(context.scope.repeats as u64);
            for launch in launches {
                match launch {
                    Launch::Library(routine, arguments) => {
                        let bytes = routine.workspace_bytes();
                        add(Pending::Library(routine), arguments, bytes);
                    }
                    Launch::Generated(mut kernel) => {
                        // The host hears of a bad index only when the step is over.
                        if !context.checks.is_empty() && writes_state(&kernel, schedule) {
                            kernel.skip_after_failure();
                        }
                        let whole = |&(buffer, written)| Argument { buffer, bytes: None, written };
                        let arguments = kernel.buffers.iter().map(whole).collect();
                        add(Pending::Kernel(kernel.source()), arguments, kernel.scratch_bytes);
                    }
                }
            }
            description
        };
        let (indent, traffic) = ("| ".repeat(context.scope.depth), schedule.traffic(step));
        context.lines[line].description =
            format!("{indent}{description}  [{}]", traffic.trim_start());
    }
    Ok((drafts, scratch))
}

fn writes_state(kernel: &Kernel, schedule: &Schedule) -> bool {
    let written = kernel.buffers.iter().filter(|(_, written)| *written);
    let mut buffers = written.filter_map(|&(buffer, _)| schedule.buffers.get(buffer));
    buffers.any(|buffer| matches!(buffer.home, Home::State(_)))
}
