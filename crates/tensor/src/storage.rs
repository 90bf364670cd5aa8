//! The memory that a tensor owns.

use std::ops::Range;

use memmap2::MmapMut;

use crate::Result;

/// A cache line, so that no vector load of a weight straddles two.
const ALIGNMENT: usize = 64;

/// A huge page takes one entry of the address cache, where small ones would take 512.
const HUGE_PAGE: usize = 2 << 20;

/// The most of its last huge page that a buffer may leave unused.
const MOST_WASTE: usize = HUGE_PAGE / 4;

/// Aligned bytes inside a slightly longer buffer.
///
/// Asked for aligned zeros, the allocator writes each one. Asked for plain zeros, it hands out
/// fresh pages, which cost nothing until they are used.
pub(crate) struct Storage {
    buffer: Buffer,
    used: Range<usize>,
}

enum Buffer {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Storage {
    pub fn zeroed(len: usize) -> Result<Storage> {
        // WebAssembly has no pages to map.
        let storage = if cfg!(any(unix, windows)) && len + MOST_WASTE >= HUGE_PAGE {
            Storage::in_huge_pages(len)
        } else {
            bytemuck::try_zeroed_vec(len + ALIGNMENT).ok().map(Storage::within)
        };
        storage.ok_or_else(|| error!(Memory, "cannot allocate {len} bytes"))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Storage> {
        let mut storage = Storage::zeroed(bytes.len())?;
        storage.bytes_mut().copy_from_slice(bytes);
        Ok(storage)
    }

    fn within(buffer: Vec<u8>) -> Storage {
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Storage { used: start..buffer.len() - ALIGNMENT + start, buffer: Buffer::Heap(buffer) }
    }

    fn in_huge_pages(len: usize) -> Option<Storage> {
        let pages = MmapMut::map_anon(len.checked_add(HUGE_PAGE + MOST_WASTE)?).ok()?;
        let start = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // It is only advice, which a system without huge pages refuses.
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(
            memmap2::Advice::HugePage,
            start,
            (len + MOST_WASTE) / HUGE_PAGE * HUGE_PAGE,
        );
        Some(Storage { buffer: Buffer::Pages(pages), used: start..start + len })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.buffer {
            Buffer::Heap(bytes) => &bytes[self.used.clone()],
            Buffer::Pages(bytes) => &bytes[self.used.clone()],
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.buffer {
            Buffer::Heap(bytes) => &mut bytes[self.used.clone()],
            Buffer::Pages(bytes) => &mut bytes[self.used.clone()],
        }
    }
}
