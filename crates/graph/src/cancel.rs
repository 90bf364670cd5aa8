//! Stopping a run that is under way.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Compiler, Device, Precision, Result};

/// A signal that stops the runs which listen to it. Its clones are the same signal.
///
/// The CPU stops between two steps of its tape, and other devices before they start. A run that has
/// begun to write state goes on to its end, so a cancelled run has changed nothing.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Signal>);

#[derive(Default)]
struct Signal {
    is_set: AtomicBool,
    test: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Cancel {
    /// One that also stops a run for which `test` holds. The running thread asks before each step,
    /// so that no other need watch it.
    pub fn when(test: impl Fn() -> bool + Send + Sync + 'static) -> Cancel {
        Cancel(Arc::new(Signal { is_set: false.into(), test: Some(Box::new(test)) }))
    }

    /// Stops those that are under way, and all later ones.
    pub fn cancel(&self) {
        self.0.is_set.store(true, Relaxed);
    }

    /// Fails once it has been cancelled.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let Signal { is_set, test } = &*self.0;
        let stops = is_set.load(Relaxed) || test.as_ref().is_some_and(|test| test());
        ensure!(!stops, Cancelled, "the run was cancelled");
        Ok(())
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cancel").field(&self.0.is_set).finish()
    }
}

/// A device whose programs listen to a signal. See [`Device::cancel_on`].
#[derive(Clone, Debug)]
pub struct WithCancel<D> {
    pub(crate) device: D,
    pub(crate) cancel: Cancel,
}

impl<D: Device> Device for WithCancel<D> {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        // Building a graph may take runs, and what was built on cancelled ones must not be kept.
        self.cancel.check()?;
        self.device.compiler()
    }

    fn chosen_precision(&self) -> Option<Precision> {
        self.device.chosen_precision()
    }

    fn chosen_cancel(&self) -> Option<&Cancel> {
        Some(&self.cancel)
    }
}
