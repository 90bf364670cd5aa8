use seafan::graph::{Check, CustomOp, Type, ensure};
use seafan::tensor::TensorViewMut;

use super::*;

/// The sum of a vector, and its product with a factor. It adds into its results.
#[derive(Debug, PartialEq, Hash)]
struct SumAndScale(i32);

impl CustomOp<1, 2> for SumAndScale {
    const NAME: &'static str = "sum_and_scale";

    fn types(&self, [x]: [&Type; 1]) -> Check<[Type; 2]> {
        ensure!(x.dtype == F64 && x.rank() == 1, "it takes a vector of f64");
        Ok([Type::new(F64, shape![]), x.clone()])
    }

    fn evaluate(&self, [x]: &[TensorView; 1], [sum, scaled]: &mut [TensorViewMut; 2]) -> Check<()> {
        for (x, scaled) in x.as_slice::<f64>()?.iter().zip(scaled.as_mut_slice::<f64>()?) {
            ensure!(*x != 13.0, "13 is unlucky");
            sum.as_mut_slice::<f64>()?[0] += x;
            *scaled += x * f64::from(self.0);
        }
        Ok(())
    }

    fn backward<'g>(
        &self,
        _: [Var<'g>; 1],
        _: [Var<'g>; 2],
        [sum, scaled]: [Var<'g>; 2],
    ) -> Check<[Option<Var<'g>>; 1]> {
        // The rule for the factor 0 is wrong on purpose.
        Ok([Some(if self.0 == 0 { sum } else { sum + scaled * self.0 })])
    }
}

#[derive(Debug, PartialEq, Hash)]
struct Opaque;

impl CustomOp<1> for Opaque {
    const NAME: &'static str = "opaque";

    fn types(&self, [x]: [&Type; 1]) -> Check<[Type; 1]> {
        Ok([x.clone()])
    }

    fn evaluate(&self, [x]: &[TensorView; 1], [y]: &mut [TensorViewMut; 1]) -> Check<()> {
        y.as_mut_slice::<f32>()?.copy_from_slice(x.as_slice()?);
        Ok(())
    }
}

#[test]
fn it_runs_on_the_tape_and_has_a_derivative() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n", 2]);
    let column = x.slice(1, 1..).squeeze(1);
    let [sum, scaled] = g.custom(SumAndScale(3), [column]);
    assert_eq!(g.custom(SumAndScale(3), [column])[0], sum);
    // Nothing reads this one's second result.
    let [other, _] = g.custom(SumAndScale(4), [scaled]);
    let [slope] = (sum * other).grad([x]);
    for device in [&Interpreter as &dyn Device, &Cpu::default()] {
        let mut program = g.compile([x], [scaled, other, slope]).on(device)?;
        for _ in 0..2 {
            let outputs: [Tensor; 3] =
                program.run([&Tensor::new([2, 2], [9.0, 1.0, 9.0, 4.0])?])?;
            let expected: [&[f64]; 3] = [&[3.0, 12.0], &[15.0], &[0.0, 30.0, 0.0, 30.0]];
            assert_eq!(outputs.map(|output| output.cast_to_vec::<f64>()), expected);
        }
        let [_, empty, _] = program.run([&Tensor::zeros(F64, [0, 2])?])?;
        assert_eq!(empty.item::<f64>()?, 0.0);
    }
    let mut program = g.compile([x], [other]).on(Cpu::default())?;
    program.prepare(&[&[2, 2]])?;
    assert_eq!(program.report().unwrap().interpreted_steps(), 0);
    Ok(())
}

#[test]
fn its_complaints_are_errors_that_change_nothing() -> Result<()> {
    let (g, total) = (Graph::new(), State::new("total", Tensor::scalar(1.0)));
    let x = g.input("x", F64, [2]);
    let ([sum, _], line) = (g.custom(SumAndScale(2), [x]), line!());
    let updates = Updates::new().set(&total, g.state(&total) + 1);
    let mut step = g.compile([x], [sum]).with(updates).on(Cpu::default())?;
    let message = format!("sum_and_scale(f64[2]): 13 is unlucky\n  at {}:{line}", file!());
    assert_fails(step.run::<1, 1>([&Tensor::new([2], [1.0, 13.0])?]), &message);
    assert_eq!(total.get()?.item::<f64>()?, 1.0);

    assert_fails(g.custom(SumAndScale(2), [sum])[1].check(), "it takes a vector of f64");
    assert_fails(
        g.apply(sum.node().op.clone(), &[x, x]).get(0).check(),
        "it takes 1 operands, not 2",
    );
    assert_fails(
        g.custom(SumAndScale(0), [x])[0].grad([x])[0].check(),
        "gives it the gradient f64[]",
    );
    assert_fails(g.custom(Opaque, [sum])[0].grad([x])[0].check(), "it has no derivative");
    assert_fails(g.custom(Opaque, [constant(&g, &[], &[1.0])])[0].eval(), "holds f64, not f32");
    Ok(())
}
