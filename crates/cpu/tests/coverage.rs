//! Which operations have kernels.

use seafan_cpu::Cpu;
use seafan_graph::{Compiler, Device, Function, Plan, Result};

/// The CPU, which may leave no step to the interpreter.
struct Strict<T>(T);

impl Device for Strict<Cpu> {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(Strict(self.0.compiler()?)))
    }
}

impl Compiler for Strict<Box<dyn Compiler>> {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let plan = self.0.plan(function)?;
        assert_eq!(plan.report().interpreted_steps(), 0, "{}", plan.report());
        Ok(plan)
    }
}

#[test]
fn ordered_and_derived_operations_need_no_interpreter() {
    let chosen = seafan_suite::CASES.iter().filter(|case| {
        case.family == "derived" || matches!(case.name, "running_totals" | "sorting")
    });
    let outcomes = chosen.map(|case| case.run(&Strict(Cpu::default())));
    assert_eq!(Vec::from_iter(outcomes), vec![Ok(()); 7]);
}

#[test]
fn codes_and_narrow_weights_need_no_interpreter() {
    let names = ["quantized_windows", "dequantized_weights", "narrow_tables"];
    let chosen = seafan_suite::CASES.iter().filter(|case| names.contains(&case.name));
    let outcomes = chosen.map(|case| case.run(&Strict(Cpu::default())));
    assert_eq!(Vec::from_iter(outcomes), vec![Ok(()); 3]);
}
