//! The suite on the interpreter. This holds it to the literal answers, and shows that the random
//! programs are valid and repeatable.

seafan_suite::tests!([seafan_graph::Interpreter]);
