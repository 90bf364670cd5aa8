//! Compiles generated source with NVRTC, which needs no GPU.

use std::ffi::CString;
use std::num::NonZero;
use std::ptr::null;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::nvrtc::sys::{self, nvrtcResult};
use rustc_hash::FxHashSet;
use seafan_graph::{Error, Result};

use super::cache::cached;
use super::{missing, owned};
use crate::generate::{PRELUDE, Source};

fn check(result: nvrtcResult) -> Result<()> {
    if result == nvrtcResult::NVRTC_SUCCESS {
        Ok(())
    } else {
        Err(Error::Device(format!("NVRTC: {result:?}")))
    }
}

pub(super) struct Nvrtc {
    version: (i32, i32),
    options: Vec<String>,
}

impl Nvrtc {
    pub fn new(capability: u32) -> Result<Nvrtc> {
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("NVRTC (libnvrtc)", "nvidia-cuda-nvrtc"));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: it writes the two numbers.
        check(unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
        if major < 12 {
            return Err(Error::Device(format!(
                "NVRTC is version {major}.{minor}. Install 12 or newer"
            )));
        }
        // SAFETY: it writes the count, and then that many numbers.
        let supported = unsafe {
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut supported = vec![0; count as usize];
            check(sys::nvrtcGetSupportedArchs(supported.as_mut_ptr())).map(|()| supported)?
        };
        if !supported.contains(&(capability as i32)) {
            return Err(Error::Device(format!(
                "NVRTC {major}.{minor} compiles for the compute capabilities {supported:?}, and the GPU's is {capability}. Install a version that has it"
            )));
        }
        // Only the products' explicit `fma` is fused, so that elementwise results are the CPU's.
        let options = vec![
            format!("--gpu-architecture=sm_{capability}"),
            "--fmad=false".into(),
            "--std=c++17".into(),
            "-w".into(),
        ];
        Ok(Nvrtc { version: (major, minor), options })
    }

    /// A driver runs binaries of its own major version, and of older ones.
    pub fn check_driver(&self, driver: i32) -> Result<()> {
        match (self.version.0, driver / 1000) {
            (own, driver) if own <= driver => Ok(()),
            (own, driver) => Err(Error::Device(format!(
                "NVRTC is for CUDA {own}, and the driver runs CUDA {driver}. Update the driver, or install the libraries for CUDA {driver}"
            ))),
        }
    }

    /// The binary of each distinct source, from the cache or compiled on all cores.
    pub fn compile_all<'a>(&self, sources: &[&'a Source]) -> Result<Vec<(&'a Source, Vec<u8>)>> {
        let (distinct, next) = (
            Vec::from_iter(sources.iter().copied().collect::<FxHashSet<_>>()),
            AtomicUsize::new(0),
        );
        let work = || {
            let claimed = std::iter::from_fn(|| distinct.get(next.fetch_add(1, Ordering::Relaxed)));
            claimed.map(|&source| Ok((source, self.binary(source)?))).collect::<Vec<_>>()
        };
        let workers =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(distinct.len());
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..workers)
                .filter_map(|_| {
                    std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).ok()
                })
                .collect();
            let own = work();
            own.into_iter()
                .chain(
                    others
                        .into_iter()
                        .flat_map(|other| other.join().expect("compiling doesn't panic")),
                )
                .collect()
        })
    }

    fn binary(&self, source: &Source) -> Result<Vec<u8>> {
        let text = format!("{PRELUDE}{}", source.text);
        cached(&format!("{:?} {:?} {text}", self.version, self.options), || {
            self.compile(&text).map_err(|error| {
                Error::Device(format!("{error}\nin this kernel:\n{}", source.text))
            })
        })
    }

    fn compile(&self, text: &str) -> Result<Vec<u8>> {
        let c_string = |text: &str| CString::new(text).expect("generated text has no zero byte");
        let (text, options) =
            (c_string(text), Vec::from_iter(self.options.iter().map(|option| c_string(option))));
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let program = owned!(check, sys::nvrtcCreateProgram, text.as_ptr(), null(), 0, null(), null(); destroy)?;
        // SAFETY: the program is live, and each buffer has the size that NVRTC gave for it.
        unsafe {
            let (compiled, mut size) =
                (sys::nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr()), 0);
            if compiled != nvrtcResult::NVRTC_SUCCESS {
                check(sys::nvrtcGetProgramLogSize(program.0, &mut size))?;
                let mut log = vec![0u8; size];
                check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
                return Err(Error::Device(format!(
                    "NVRTC: {}",
                    String::from_utf8_lossy(&log).trim_end_matches('\0')
                )));
            }
            check(sys::nvrtcGetCUBINSize(program.0, &mut size))?;
            let mut binary = vec![0u8; size];
            check(sys::nvrtcGetCUBIN(program.0, binary.as_mut_ptr().cast())).map(|()| binary)
        }
    }
}

/// # Safety
///
/// The program is live, and is not used again.
unsafe fn destroy(mut program: sys::nvrtcProgram) -> nvrtcResult {
    // SAFETY: the caller's promise.
    unsafe { sys::nvrtcDestroyProgram(&mut program) }
}
