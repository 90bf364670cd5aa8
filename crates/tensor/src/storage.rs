//! The memory that a tensor owns.

use crate::TensorError;

/// A cache line, so that no vector load of a weight straddles two.
const ALIGNMENT: usize = 64;

/// Aligned bytes inside a slightly longer buffer.
///
/// Asked for aligned zeros, the allocator writes each one. Asked for plain zeros, it hands out
/// fresh pages, which cost nothing until they are used.
pub(crate) struct Storage {
    buffer: Vec<u8>,
    start: usize,
}

impl Storage {
    pub fn zeroed(len: usize) -> Result<Storage, TensorError> {
        let buffer = bytemuck::try_zeroed_vec(len + ALIGNMENT);
        Ok(Storage::within(buffer.map_err(|()| TensorError::OutOfMemory(len))?))
    }

    pub fn copy_of(bytes: &[u8]) -> Storage {
        let mut storage = Storage::within(vec![0; bytes.len() + ALIGNMENT]);
        storage.bytes_mut().copy_from_slice(bytes);
        storage
    }

    fn within(mut buffer: Vec<u8>) -> Storage {
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        buffer.truncate(buffer.len() - ALIGNMENT + start);
        Storage { buffer, start }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.start..]
    }
}

impl Clone for Storage {
    fn clone(&self) -> Storage {
        Storage::copy_of(self.bytes())
    }
}
