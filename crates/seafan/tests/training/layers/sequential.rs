use seafan::prelude::*;

use super::pytorch::{agrees, listing};
use crate::assert_fails;

#[test]
fn numbering_nesting_and_activations_agree_with_pytorch() -> Result<()> {
    agrees(&[&[4, 3]], &[-0.7331248612, 0.0014746738, 0.2173653723], |weights, x| {
        let model = Sequential::new(weights)
            .layer(|w| Linear::new(w, 3, 6))
            .function(|x| x.leaky_relu(0.1))
            .layer(|w| Linear::new(w, 6, 6))
            .function(|x| x.elu(1.0))
            .layer(|w| {
                let inner = Sequential::new(w).function(|x| x.gelu());
                inner.layer(|w| Linear::new(w, 6, 6)).function(|x| x.silu())
            })
            .function(|x| x.mish())
            .layer(|w| Linear::new(w, 6, 2))
            .function(|x| x.softplus());
        assert_eq!(
            listing(weights),
            "0.bias[6] 0.weight[6, 3] 2.bias[6] 2.weight[6, 6] 4.1.bias[6] 4.1.weight[6, 6] \
             6.bias[2] 6.weight[2, 6]"
        );
        vec![model.forward(x[0])]
    })
}

#[test]
fn the_summary_lists_outputs_and_parameters() -> Result<()> {
    let weights = Weights::seeded(0).at("net");
    let model = Sequential::new(&weights)
        .named("words", |w| Embedding::new(w, 100_000, 20))
        .layer(|w| Gru::new(w, 20, 10))
        .function(|x| x.mean(1))
        .layer(|w| BatchNorm::new(w, 10))
        .function(|x| x);
    weights.at("words").set_trainable(false)?;
    assert_eq!(
        model.summary(I64, ["batch", "steps"])?.to_string(),
        "Name       Layer      Output                 Parameters\n\
         net.words  Embedding  f32[batch, steps, 20]   2,000,000\n\
         net.1      Gru        f32[batch, steps, 10]         960\n\
         net.2      mean       f32[batch, 10]                  0\n\
         net.3      BatchNorm  f32[batch, 10]                 20\n\
         net.4      identity   f32[batch, 10]                  0\n\
         2,000,980 parameters: 980 trainable, 2,000,000 frozen"
    );
    Ok(())
}

#[test]
fn an_error_names_the_member_and_the_line() {
    let model = Sequential::new(&Weights::seeded(0).at("net"))
        .function(|x| x.sum(2))
        .layer(|w| Linear::new(w, 4, 2));
    assert_fails(model.summary(F32, [2, 3]), &["in `net.0`", "layers/sequential.rs"]);
    let (failed, line) = (model.summary(F32, [2, 3, 4]), format!("sequential.rs:{}:", line!()));
    assert_fails(failed, &["differ: 3 and 4", "in `net.1`", &line]);
}
