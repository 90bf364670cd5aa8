//! Runs the built command on small models, as a user would.

mod bad_files;
mod bench;
mod convert;
mod encode;
mod first_release;
mod halves;
mod inspect;
mod language;
mod layouts;
mod open_ranks;
mod pictures;
mod quantize;
mod ranks;
mod run;
mod signals;
mod support;
mod tables;
mod tflite;
mod train;
