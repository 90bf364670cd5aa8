//! Runs the built command on small models, as a user would.

mod bad_files;
mod bench;
mod encode;
mod inspect;
mod run;
mod support;
mod train;
