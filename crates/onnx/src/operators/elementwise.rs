//! Arithmetic on each element.

use crate::import::Node;
use crate::tensors;

operators! { |n|
    "Add" => n.input(0)? + n.input(1)?;
    "Sub" => n.input(0)? - n.input(1)?;
    "Mul" => n.input(0)? * n.input(1)?;
    "Div" => n.input(0)? / n.input(1)?;
    "Tanh" => n.input(0)?.tanh();
    // The other attributes concern only the 8-bit floats, which are refused.
    "Cast" ["to", "saturate", "round_mode"] => n.input(0)?.cast(tensors::dtype(n.required("to", Node::int)?)?);
}
