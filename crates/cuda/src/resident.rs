//! State that stays on the GPU between steps.

use std::any::Any;
use std::sync::Arc;

use seafan_graph::{LockedStates, Remote, Result, State};
use seafan_tensor::{DType, Sizes, Tensor};

use crate::backend::{Address, Allocation, Backend};

struct OnGpu {
    memory: Allocation,
    dtype: DType,
    shape: Sizes,
}

impl Remote for OnGpu {
    fn fetch(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        self.memory.backend.download(self.memory.address, tensor.bytes_mut())?;
        Ok(tensor)
    }
}

/// A tape's hold on one state's memory. When the host has set the state, the new value goes to the
/// same place, so that recordings stay good.
pub(crate) struct Resident {
    state: State,
    written: bool,
    held: Option<Arc<OnGpu>>,
}

impl Resident {
    pub fn new((state, written): &(State, bool)) -> Resident {
        Resident { state: state.clone(), written: *written, held: None }
    }

    /// Where the value is, after uploading it if it isn't on this GPU.
    pub fn locate(&mut self, states: &LockedStates, backend: &Arc<dyn Backend>) -> Result<Address> {
        let contents = states.read(&self.state);
        let remote = contents
            .remote()
            .and_then(|remote| (remote as Arc<dyn Any + Send + Sync>).downcast::<OnGpu>().ok());
        if let Some(current) = remote.filter(|remote| Arc::ptr_eq(&remote.memory.backend, backend))
        {
            return Ok(self.held.insert(current).memory.address);
        }
        let value = contents.fetch()?;
        let held = match self.held.take() {
            Some(held) => held,
            None => Arc::new(OnGpu {
                memory: Allocation::new(backend, value.bytes().len())?,
                dtype: value.dtype(),
                shape: value.shape().into(),
            }),
        };
        backend.upload(value.bytes(), held.memory.address)?;
        contents.mirror(held.clone());
        Ok(self.held.insert(held).memory.address)
    }

    /// Says that a step is about to run, after which a copy on the host may be stale.
    pub fn begin_step(&self, states: &mut LockedStates) {
        if self.written {
            states.write(&self.state).write_remote();
        }
    }
}
