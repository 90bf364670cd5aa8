//! The tests that every device must pass: mistakes that other libraries shipped, and seeded random
//! programs held against the reference interpreter.
//!
//! Under `cargo test`, [`tests!`] makes a test of each case. A binary can walk [`CASES`] instead.
//! `SEAFAN_SEEDS=17..18` repeats one seed of the random cases, and `SEAFAN_SEEDS=0..5000` tries more.
#![forbid(unsafe_code)]

mod attention;
mod compare;
mod contractions;
mod control;
mod debugging;
mod derived;
mod elementwise;
mod graphs;
mod mistakes;
mod movement;
mod neighbours;
mod quantized;
mod reductions;
mod state;
mod trial;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use seafan_graph::Device;

/// A check fails by returning an error, or by panicking.
type Outcome = Result<(), Box<dyn std::error::Error>>;

/// One named check of a device.
pub struct Case {
    /// What it checks.
    pub name: &'static str,
    /// The kind of operation, such as `contractions`.
    pub family: &'static str,
    check: fn(&dyn Device) -> Outcome,
}

impl Case {
    /// Runs it. A failure says what went wrong, and how to repeat that.
    pub fn run(&self, device: &dyn Device) -> Result<(), String> {
        caught(|| (self.check)(device))
    }
}

/// The message of an error or of a panic.
fn caught(check: impl FnOnce() -> Outcome) -> Result<(), String> {
    match catch_unwind(AssertUnwindSafe(check)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(text.or(panic.downcast_ref().copied()).unwrap_or("it panicked").into())
        }
    }
}

// `$dollar` is the sign itself, which the inner macro needs.
macro_rules! cases {
    ($dollar:tt $($module:ident: $($name:ident),+;)+) => {
        /// Every case.
        pub const CASES: &[Case] =
            &[$($(Case { name: stringify!($name), family: stringify!($module), check: $module::$name },)+)+];

        /// Makes a `#[test]` of each case, which runs it on each of a list of devices:
        /// `seafan_suite::tests!([Interpreter]);`.
        #[macro_export]
        macro_rules! tests {
            ($dollar devices:expr) => {$($(
                #[test]
                fn $name() {
                    let case = $crate::CASES.iter().find(|case| case.name == stringify!($name));
                    for device in $dollar devices {
                        if let Err(failure) = case.expect("it is listed").run(&device) {
                            panic!("on {device:?}: {failure}");
                        }
                    }
                }
            )+)+};
        }
    };
}

cases! { $
    mistakes:
        lookalike_parameters_stay_apart,
        fetched_values_are_not_overwritten,
        views_read_the_right_elements,
        stale_memory_does_not_reach_a_product,
        threads_share_nothing,
        memory_stays_flat,
        shapes_are_kept_exactly,
        high_ranks_work,
        casts_truncate_and_saturate,
        gradients_pass_through_casts,
        bad_arguments_are_named,
        a_bad_index_changes_no_weight,
        second_derivatives,
        a_loss_may_contain_a_derivative,
        gradients_pass_through_norms_and_softmax,
        gradients_of_windows,
        logarithms_of_sums_are_stable,
        nan_is_kept,
        dropout_scales_and_redraws;
    elementwise:
        elementwise_values,
        elementwise_gradients,
        elementwise_chains,
        casts,
        activations,
        random_draws;
    reductions:
        reductions,
        large_reductions,
        softmaxes,
        norms,
        wide_layer_norms,
        large_batch_norms,
        running_totals,
        sorting;
    derived:
        derived_arithmetic,
        derived_movement,
        discrete_draws,
        box_suppression;
    movement:
        views_and_joins,
        joins_of_computed_parts,
        gathers_and_scatters;
    contractions:
        matrix_products,
        large_matrix_products,
        convolutions,
        large_convolutions,
        poolings;
    neighbours:
        whole_numbers_convolve_exactly,
        windows_of_zeros_give_the_bias,
        huge_neighbours_do_not_leak;
    attention:
        attention,
        spelled_out_attention;
    quantized:
        quantized_convolutions,
        large_quantized_convolutions,
        quantized_linear_layers,
        quantized_arithmetic,
        quantized_functions,
        quantized_windows;
    control:
        branches,
        scans,
        while_loops,
        sizes_from_data;
    state:
        random_updates,
        programs_share_weights,
        a_small_network_trains;
    debugging:
        the_watch_names_the_first_fault,
        the_watch_looks_inside_branches_and_loops;
    graphs:
        whole_graphs,
        whole_graphs_with_a_named_size;
}
