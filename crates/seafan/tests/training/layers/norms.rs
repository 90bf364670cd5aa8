use seafan::prelude::*;

use super::pytorch::agrees;
use crate::assert_fails;

#[test]
fn group_norm_agrees_with_pytorch() -> Result<()> {
    agrees(&[&[2, 6, 3, 2]], &[1.4607396192, 2.0741009126, -0.3826676002], |w, x| {
        vec![GroupNorm::new(w, 2, 6).epsilon(0.01).forward(x[0])]
    })?;
    agrees(&[&[2, 6]], &[0.6581343769, -0.2146107857, 0.8175560183], |w, x| {
        vec![GroupNorm::new(w, 2, 6).forward(x[0])]
    })
}

#[test]
fn rms_norm_agrees_with_pytorch() -> Result<()> {
    agrees(&[&[2, 3, 5]], &[0.0517423287, 0.9492299735, -0.5976769894], |w, x| {
        vec![RmsNorm::new(w, 5).forward(x[0])]
    })?;
    agrees(&[&[2, 3, 5]], &[-0.8277566304, 0.9910791308, -0.7895897260], |w, x| {
        vec![RmsNorm::over(w, [3, 5]).epsilon(0.01).forward(x[0])]
    })
}

#[test]
fn sizes_that_dont_fit_are_errors() {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let x = g.input("x", F32, shape!["batch", 6, 5]);
    let fails = |y: Var<'_>, problem| assert_fails(y.check(), &[problem, "norms.rs"]);
    fails(GroupNorm::new(&weights.at(0), 4, 6).forward(x), "6 channels don't split into 4 groups");
    fails(GroupNorm::new(&weights.at(1), 0, 6).forward(x), "into 0 groups");
    fails(GroupNorm::new(&weights.at(2), 2, 4).forward(x), "differ");
    fails(RmsNorm::new(&weights.at(3), 1).forward(x), "must have shape [batch, 6, 1]");
    fails(RmsNorm::over(&weights.at(4), [2, 2, 6, 5]).forward(x), "must have shape");
    fails(RmsNorm::new(&weights.at(5), 5).epsilon(f64::NAN).forward(x), "epsilon");
}
