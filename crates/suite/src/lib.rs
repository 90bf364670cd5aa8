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
mod mathematics;
mod mistakes;
mod mixed;
mod movement;
mod narrow;
mod neighbours;
mod quantized;
mod reductions;
mod state;
mod trial;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use seafan_graph::Device;

use self::mistakes::bench;
use self::mixed::in_bf16;
use self::trial::trials;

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

/// A case's function takes the device, unless the list names a way to run it.
macro_rules! check {
    ($function:path) => { $function };
    ($function:path, $way:ident $(, $count:literal)?) => {
        |device| $way(device, $($count,)? $function)
    };
}

// `$dollar` is the sign itself, which the inner macro needs.
macro_rules! cases {
    ($dollar:tt $($module:ident: $($name:ident $(= $way:ident $(($count:literal))?)?),+;)+) => {
        /// Every case.
        pub const CASES: &[Case] = &[$($(Case {
            name: stringify!($name),
            family: stringify!($module),
            check: check!($module::$name $(, $way $(, $count)?)?),
        },)+)+];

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
        fetched_values_are_not_overwritten = bench,
        views_read_the_right_elements = bench,
        stale_memory_does_not_reach_a_product,
        threads_share_nothing,
        memory_stays_flat,
        shapes_are_kept_exactly = bench,
        high_ranks_work = bench,
        casts_truncate_and_saturate = bench,
        gradients_pass_through_casts = bench,
        bad_arguments_are_named = bench,
        a_bad_index_changes_no_weight,
        second_derivatives = bench,
        a_loss_may_contain_a_derivative = bench,
        gradients_pass_through_norms_and_softmax = bench,
        gradients_of_windows = bench,
        logarithms_of_sums_are_stable = bench,
        nan_is_kept = bench,
        dropout_scales_and_redraws;
    elementwise:
        elementwise_values,
        elementwise_gradients,
        elementwise_chains = trials(80),
        casts,
        activations = trials(60),
        random_draws = trials(40);
    mixed:
        whole_numbers_in_bf16 = in_bf16(60),
        narrow_weights_in_bf16 = in_bf16(30),
        attention_in_bf16 = in_bf16(40);
    narrow:
        half_weights = trials(60),
        weights_from_halves = trials(8),
        captured_weights = trials(12),
        rounded_norms = trials(12),
        block_weights = trials(220),
        gguf_weights = trials(28),
        dequantized_weights = trials(60),
        narrow_tables = trials(40);
    reductions:
        reductions = trials(400),
        large_reductions = trials(18),
        softmaxes = trials(150),
        norms = trials(120),
        wide_layer_norms = trials(40),
        large_batch_norms = trials(3),
        running_totals = trials(100),
        sorting = trials(100),
        foremost_of_many = trials(30);
    derived:
        derived_arithmetic,
        derived_movement,
        discrete_draws = trials(4),
        box_suppression = trials(12),
        decision_trees = trials(12);
    mathematics:
        solves_and_factors = trials(60),
        fourier_transforms = trials(40);
    movement:
        views_and_joins = trials(300),
        joins_of_computed_parts = trials(60),
        gathers_and_scatters = trials(280),
        large_gathers = trials(24);
    contractions:
        matrix_products = trials(300),
        large_matrix_products = trials(10),
        rows_of_layers = trials(60),
        convolutions = trials(200),
        large_convolutions = trials(12),
        poolings = trials(200);
    neighbours:
        whole_numbers_convolve_exactly = trials(3),
        windows_of_zeros_give_the_bias = trials(2),
        huge_neighbours_do_not_leak = trials(4),
        a_few_silent_channels_stay_exact = trials(2);
    attention:
        attention = trials(150),
        attention_within_bounds = trials(120),
        spelled_out_attention = trials(120);
    quantized:
        quantized_convolutions = trials(300),
        large_quantized_convolutions = trials(21),
        quantized_linear_layers = trials(100),
        products_of_dequantized_codes = trials(60),
        scales_from_ranges = trials(60),
        quantized_arithmetic = trials(150),
        quantized_functions = trials(180),
        quantized_windows = trials(120);
    control:
        branches = trials(40),
        scans = trials(60),
        while_loops = trials(30),
        sizes_from_data = trials(20);
    state:
        random_updates = trials(200),
        programs_share_weights,
        a_budget_changes_no_bit,
        a_small_network_trains = trials(6);
    debugging:
        the_watch_names_the_first_fault,
        the_watch_looks_inside_branches_and_loops;
    graphs:
        whole_graphs = trials(500),
        whole_graphs_with_a_named_size = trials(120);
}
