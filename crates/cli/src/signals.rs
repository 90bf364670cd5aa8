//! Ctrl-C, while a file is being written.

use anyhow::Result;
use seafan::tensor::files::abandon_writes;

/// From now on a signal to stop first removes what is half written. The process then dies of that
/// signal, which tells a shell to leave its loop too.
#[cfg(unix)]
pub fn leave_no_partial_file() -> Result<()> {
    use std::io::{IsTerminal, stderr};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::{iterator::Signals, low_level::emulate_default_handler};

    // `nohup` ignores that signal, and always takes standard error off the terminal.
    let hang_up = stderr().is_terminal().then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    std::thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            abandon_writes(|| _ = emulate_default_handler(signal));
        }
    })?;
    Ok(())
}

/// From now on Ctrl-C first removes what is half written.
#[cfg(not(unix))]
pub fn leave_no_partial_file() -> Result<()> {
    Ok(ctrlc::set_handler(|| abandon_writes(|| std::process::exit(130)))?)
}
