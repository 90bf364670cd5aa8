use seafan::prelude::*;

use super::pytorch::{agrees, listing, noise};
use crate::{assert_fails, evaluate, on_each_device};

#[test]
fn causal_self_attention_agrees_with_pytorch() -> Result<()> {
    // Dropout takes another way, which must give the same in evaluation.
    [0.0, 0.5].into_iter().try_for_each(|rate| {
        agrees(&[&[2, 5, 8]], &[-2.2838714622, 0.8753981905, -0.6691611488], |w, x| {
            let attention = MultiHeadAttention::new(w, 8, 2).causal().dropout(rate);
            let names =
                "in_proj_bias[24] in_proj_weight[24, 8] out_proj.bias[8] out_proj.weight[8, 8]";
            assert_eq!(listing(w), names);
            vec![attention.forward(x[0])]
        })
    })
}

#[test]
fn cross_attention_with_padded_keys_agrees_with_pytorch() -> Result<()> {
    let expected = [-3.3840932920, 0.0374765653, 0.1706077801, -6.0616697597];
    agrees(&[&[2, 5, 8], &[2, 6, 8]], &expected, |w, x| {
        let g = x[0].graph();
        let seen = g.arange(6).less(g.constant(Tensor::new([2, 1, 1, 1], [4i64, 6]).unwrap()));
        let attention = MultiHeadAttention::new(w, 8, 2).source_widths(8, 8);
        vec![attention.attend(x[0], x[1], x[1], Attention::new().mask(seen))]
    })
}

#[test]
fn other_widths_and_an_added_mask_agree_with_pytorch() -> Result<()> {
    let expected =
        [-0.2387717141, -0.0263018219, -0.0146803382, -0.4337798805, -0.0524680067, 0.7282169965];
    agrees(&[&[2, 2, 8], &[2, 6, 3], &[2, 6, 5], &[2, 6]], &expected, |w, x| {
        let attention = MultiHeadAttention::new(w, 8, 2).source_widths(3, 5).without_bias();
        assert_eq!(
            listing(w),
            "k_proj_weight[8, 3] out_proj.weight[8, 8] q_proj_weight[8, 8] v_proj_weight[8, 5]"
        );
        vec![attention.attend(x[0], x[1], x[2], Attention::new().mask(x[3]))]
    })
}

#[test]
fn dropout_acts_in_training() -> Result<()> {
    on_each_device(|device| {
        let (attention, g) = (MultiHeadAttention::new(&Weights::seeded(0), 8, 2), Graph::new());
        let y = attention.dropout(0.5).forward(g.constant(noise(F32, [2, 5, 8], 0)));
        assert_ne!(g.compile([], [y]).training(true).on(device)?.run([])?, evaluate(device, [y])?);
        Ok(())
    })
}

#[test]
fn misuse_names_the_layer_and_the_line() {
    let (weights, g) = (Weights::seeded(0).at("net"), Graph::new());
    let x = g.input("x", F32, shape!["batch", 5, 8]);
    let fails =
        |y: Var<'_>, problem| assert_fails(y.check(), &[problem, "in `net", "attention.rs"]);
    let new = |name: usize, heads| MultiHeadAttention::new(&weights.at(name), 8, heads);
    fails(new(0, 3).source_widths(2, 2).forward(x), "doesn't split into 3 heads");
    fails(new(1, 0).forward(x), "into 0 heads");
    fails(new(2, 2).forward(x.sum(0)), "it takes [batch, steps, width]");
    fails(new(3, 2).attend(x, x, x.slice(1, 1..), Attention::new()), "keys and values differ");
    fails(new(4, 2).source_widths(3, 8).forward(x), "differ: 8 and 3");
}
