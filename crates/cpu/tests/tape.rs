//! What the compiler makes of a graph: how many steps, in how much memory, and what runs once.

use seafan_cpu::Cpu;
use seafan_graph::{Convolution, Graph, Interpreter, Program, Report, State, Updates, shape};
use seafan_tensor::DType::F32;
use seafan_tensor::Tensor;

fn ramp(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |position| (position % 7) as f32 - 3.0).unwrap()
}

fn report(program: seafan_graph::Result<Program>) -> Report {
    program.unwrap().report().unwrap()
}

fn count(report: &Report, word: &str) -> usize {
    report.steps.iter().filter(|step| step.description.contains(word)).count()
}

#[test]
fn elementwise_work_on_views_and_its_reduction_are_one_step() {
    let g = Graph::new();
    let (x, bias) = (g.input("x", F32, [30, 40]), g.input("bias", F32, [15]));
    let y = ((x.t().slice(1, 5..20) + bias).tanh() * 2.0).exp().sum(1);
    let report = report(g.compile([x, bias], [y]).on(Cpu::default()));
    assert_eq!(report.steps.len(), 1, "{report}");
}

#[test]
fn bias_activation_and_residual_finish_the_product() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F32, [4, 6, 8]), g.input("w", F32, [8, 8]));
    let bias = g.input("bias", F32, [8]);
    let y = (x.matmul(w) + bias).gelu() + x;
    let report = report(g.compile([x, w, bias], [y]).on(Cpu::default()));
    assert_eq!(report.steps.len(), 1, "{report}");
}

#[test]
fn a_convolutional_stretch_changes_layout_only_at_its_ends() {
    let g = Graph::new();
    let filter = g.state(&State::new("filter", ramp(&[8, 8, 3, 3])));
    let x = g.input("x", F32, [2, 8, 16, 16]);
    let mut y = x;
    for _ in 0..3 {
        y = y.conv(filter, &Convolution::new().padding(1)).relu().max_pool(2);
    }
    let report = report(g.compile([x], [y]).on(Cpu::default()));
    assert_eq!(count(&report, "transpose"), 2, "{report}");
}

#[test]
fn the_arena_holds_only_what_is_live() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F32, [256, 64]), g.input("w", F32, [64, 64]));
    let arena = |depth| {
        let y = (0..depth).fold(x, |y, _| y.matmul(w).tanh());
        report(g.compile([x, w], [y]).on(Cpu::default())).arena_bytes
    };
    assert_eq!(arena(50), arena(3));
}

#[test]
fn an_update_writes_its_state_in_place() {
    let g = Graph::new();
    let w = State::new("w", ramp(&[64, 64]));
    let x = g.input("x", F32, [64, 64]);
    let updates = Updates::new().set(&w, g.state(&w) - x * 0.5);
    let report = report(g.compile([x], []).with(updates).on(Cpu::default()));
    assert_eq!(report.steps.len(), 1, "{report}");
    assert!(report.steps[0].description.ends_with("-> `w`]"), "{report}");
}

#[test]
fn weights_are_packed_once_for_all_batch_sizes_and_again_when_they_change() {
    let g = Graph::new();
    let w = State::new("w", ramp(&[3, 2]));
    let x = g.input("x", F32, shape!["batch", 2]);
    let mut program = g.compile([x], [x.matmul(g.state(&w).t())]).on(Cpu::default()).unwrap();
    let mut first_row = |batch: usize| {
        let [y] = program.run([&Tensor::from_fn([batch, 2], |_| 1f32).unwrap()]).unwrap();
        assert_eq!(count(&program.report().unwrap(), "once: pack"), 1);
        y.to_vec::<f32>()[..3].to_vec()
    };
    assert_eq!([first_row(1), first_row(9)], [[-5.0, -1.0, 3.0]; 2]);
    w.set(Tensor::from_fn([3, 2], |_| 2f32).unwrap()).unwrap();
    assert_eq!([first_row(9), first_row(1)], [[4.0; 3]; 2]);
}

#[test]
fn a_loop_body_is_planned_once() {
    let steps = |length: usize| {
        let g = Graph::new();
        let (first, xs) = (g.input("first", F32, [4]), g.input("xs", F32, [length, 4]));
        let (last, _) = g.scan(&[first], &[xs], |h, x| (vec![(h[0] + x[0]).tanh()], vec![]));
        report(g.compile([first, xs], last).on(Cpu::default())).steps.len()
    };
    assert_eq!(steps(1000), steps(100));
}

#[test]
fn a_step_with_no_kernel_is_counted() {
    let g = Graph::new();
    let x = g.input("x", seafan_tensor::DType::I32, [2, 2]);
    let mut program = g.compile([x], [x.matmul(x) + 1]).on(Cpu::default()).unwrap();
    let [y] = program.run([&Tensor::new([2, 2], [1, 2, 3, 4]).unwrap()]).unwrap();
    assert_eq!(y.to_vec::<i32>(), [8, 11, 16, 23]);
    assert_eq!(program.report().unwrap().interpreted_steps(), 1);
    assert!(program.to_string().contains("1 on the interpreter"), "{program}");
}

#[test]
fn bad_settings_are_errors() {
    let g = Graph::new();
    let error = g.compile([], [g.size(1)]).on(Cpu::default().threads(0)).unwrap_err();
    assert!(error.to_string().contains("number of threads"), "{error}");
}

#[test]
fn a_fixed_batch_norm_folds_into_a_convolution_that_nothing_else_reads() {
    let g = Graph::new();
    let (x, image) = (g.input("x", F32, [2, 4, 5, 5]), ramp(&[2, 4, 5, 5]));
    let [filter, scale, bias, mean] =
        [&[6, 2, 3, 3][..], &[6], &[6], &[6]].map(|shape| g.state(&State::new("w", ramp(shape))));
    let variance = g.constant(Tensor::new([6], [1f32, 4.0, 16.0, 0.25, 1.0, 4.0]).unwrap());
    let convolved = x.conv(filter, &Convolution::new().groups(2));
    let y = convolved.batch_norm_with(scale, bias, mean, variance, 0.0).relu();
    for (outputs, folded) in [(vec![y], 1), (vec![y, convolved], 0)] {
        let mut program = g.compile([x], outputs.clone()).on(Cpu::default()).unwrap();
        let mut reference = g.compile([x], outputs).on(Interpreter).unwrap();
        // The numbers are small and dyadic, so both forms are exact.
        let results = [&mut program, &mut reference]
            .map(|own| own.run_all(&[image.view()]).unwrap()[0].to_vec::<f32>());
        assert_eq!(results[0], results[1]);
        assert_eq!(
            count(&program.report().unwrap(), "once: fused 6×2×3×3: mul"),
            folded,
            "{program}"
        );
    }
}
