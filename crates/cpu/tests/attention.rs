//! What the attention and norm kernels promise beyond their values.

use seafan_cpu::Cpu;
use seafan_graph::{Attention, Graph, Program};
use seafan_tensor::DType::F32;
use seafan_tensor::Tensor;

/// Runs a causal layer and its gradients once.
fn step(length: usize, threads: usize) -> (Program, [Tensor; 3]) {
    let g = Graph::new();
    let (x, scale) = (g.input("x", F32, [3, length, 24]), g.input("scale", F32, [24]));
    let normal = x.layer_norm(scale, scale, 1e-5);
    let y = normal.attention(x, normal, Attention::new().causal());
    let [for_x, for_scale] = y.sin().sum(..).grad([x, scale]);
    let declared = g.compile([x, scale], [y, for_x, for_scale]);
    let mut program = declared.on(Cpu::default().threads(threads)).unwrap();
    let wave = |shape: &[usize]| Tensor::from_fn(shape, |at| (at as f32).sin()).unwrap();
    let results = program.run([&wave(&[3, length, 24]), &wave(&[24])]).unwrap();
    (program, results)
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    assert_eq!(step(301, 1).1, step(301, 3).1);
}

#[test]
fn memory_is_linear_in_the_length() {
    let [short, long] = [500, 2000].map(|length| step(length, 2).0.report().unwrap().arena_bytes);
    assert!(long < 5 * short, "{short} bytes grew to {long}");
}
