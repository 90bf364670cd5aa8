//! Matrix products on cuBLASLt.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtEpilogue_t, cublasStatus_t, cudaDataType,
};
use parking_lot::Mutex;
use seafan_graph::{Error, Result};
use seafan_tensor::DType;

use super::stream::Stream;
use super::tuning::fastest;
use super::{Gpu, Launch, Owned, missing, owned};
use crate::backend::Address;
use crate::product::{Matrix, Product};

const MOST_WORKSPACE_BYTES: u64 = 32 << 20;
const CANDIDATES: usize = 12;

fn check(status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => {
            Err(Error::Device("cuBLASLt: the GPU is out of memory. Use a smaller batch".into()))
        }
        _ => Err(Error::Device(format!("cuBLASLt: {status:?}"))),
    }
}

/// Sets an attribute of a descriptor to a plain value.
macro_rules! set {
    ($function:ident, $descriptor:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        // SAFETY: the descriptor is live, and the library checks the value's size.
        check(unsafe {
            sys::$function($descriptor, $attribute, (&raw const value).cast(), size_of_val(&value))
        })
    }};
}

pub(super) struct Handle {
    raw: Owned<sys::cublasLtHandle_t>,
    version: usize,
}

impl Handle {
    pub fn new() -> Result<Arc<Handle>> {
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("cuBLASLt (libcublasLt)", "nvidia-cublas"));
        }
        // SAFETY: it takes nothing.
        let version = unsafe { sys::cublasLtGetVersion() };
        if version < 120_000 {
            return Err(Error::Device(format!(
                "cuBLASLt is version {}. Install 12 or newer",
                version / 10_000
            )));
        }
        Ok(Arc::new(Handle {
            raw: owned!(check, sys::cublasLtCreate; sys::cublasLtDestroy)?,
            version,
        }))
    }
}

struct Descriptors {
    handle: Arc<Handle>,
    /// It holds the bias's address, which each launch sets.
    operation: Mutex<Owned<sys::cublasLtMatmulDesc_t>>,
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    dtype: DType,
}

struct Algorithm(Arc<Descriptors>, sys::cublasLtMatmulHeuristicResult_t);

pub(super) fn prepare(
    gpu: &Gpu,
    handle: Arc<Handle>,
    product: &Product,
) -> Result<Box<dyn Launch>> {
    let (data, compute) = match product.dtype {
        DType::F64 => (cudaDataType::CUDA_R_64F, cublasComputeType_t::CUBLAS_COMPUTE_64F),
        _ if product.tf32 => {
            (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32)
        }
        _ => (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
    };
    let [left, right, result] = &product.matrices;
    let operation = owned!(check, sys::cublasLtMatmulDescCreate, compute, data; sys::cublasLtMatmulDescDestroy)?;
    set!(
        cublasLtMatmulDescSetAttribute,
        operation.0,
        CUBLASLT_MATMUL_DESC_TRANSA,
        i32::from(left.transposed)
    )?;
    set!(
        cublasLtMatmulDescSetAttribute,
        operation.0,
        CUBLASLT_MATMUL_DESC_TRANSB,
        i32::from(right.transposed)
    )?;
    if product.bias {
        set!(
            cublasLtMatmulDescSetAttribute,
            operation.0,
            CUBLASLT_MATMUL_DESC_EPILOGUE,
            cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS
        )?;
        // The heuristics look only at the address's alignment.
        set!(
            cublasLtMatmulDescSetAttribute,
            operation.0,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            16u64
        )?;
    }
    let layout = |&Matrix { rows, columns, leading, batch_stride, .. }: &Matrix| {
        let layout = owned!(check, sys::cublasLtMatrixLayoutCreate, data, rows as u64, columns as u64, leading as i64; sys::cublasLtMatrixLayoutDestroy)?;
        set!(
            cublasLtMatrixLayoutSetAttribute,
            layout.0,
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            product.batch as i32
        )?;
        set!(
            cublasLtMatrixLayoutSetAttribute,
            layout.0,
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            batch_stride as i64
        )?;
        Result::<_>::Ok(layout)
    };
    let layouts = [layout(left)?, layout(right)?, layout(result)?];

    let preference =
        owned!(check, sys::cublasLtMatmulPreferenceCreate; sys::cublasLtMatmulPreferenceDestroy)?;
    set!(
        cublasLtMatmulPreferenceSetAttribute,
        preference.0,
        CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        MOST_WORKSPACE_BYTES
    )?;
    for (attribute, matrix) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result),
    ] {
        set!(
            cublasLtMatmulPreferenceSetAttribute,
            preference.0,
            attribute,
            matrix.alignment as u32
        )?;
    }
    let (mut found, mut count) = ([MaybeUninit::zeroed(); CANDIDATES], 0);
    let [a, b, c] = layouts.each_ref().map(|layout| layout.0);
    // SAFETY: the descriptors are live, and it writes at most so many results, which are plain data.
    let found = unsafe {
        check(sys::cublasLtMatmulAlgoGetHeuristic(
            handle.raw.0,
            operation.0,
            a,
            b,
            c,
            c,
            preference.0,
            CANDIDATES as i32,
            found.as_mut_ptr().cast(),
            &mut count,
        ))?;
        found.map(|result: MaybeUninit<sys::cublasLtMatmulHeuristicResult_t>| result.assume_init())
    };

    let problem = format!("cuBLASLt {} {product:?}", handle.version);
    let descriptors = Arc::new(Descriptors {
        handle,
        operation: Mutex::new(operation),
        layouts,
        dtype: product.dtype,
    });
    let usable =
        found.into_iter().take(count as usize).filter(|result| check(result.state).is_ok());
    let candidates =
        usable.map(|result| Box::new(Algorithm(descriptors.clone(), result)) as _).collect();
    let bytes = |matrix: &Matrix| {
        (matrix.leading * matrix.columns + matrix.batch_stride * (product.batch - 1))
            * product.dtype.size()
    };
    let sizes: Vec<usize> = [bytes(left), bytes(right), bytes(result), 0]
        .into_iter()
        .chain(product.bias.then(|| bytes(result)))
        .collect();
    let terms = if left.transposed { left.rows } else { left.columns };
    fastest(
        gpu,
        &problem,
        2 * (product.batch * result.rows * result.columns * terms) as u64,
        &sizes,
        candidates,
    )
}

/// The factors 1 and 0 in the given type, for a result that overwrites what was there.
pub(super) fn one_and_zero(dtype: DType) -> [*const c_void; 2] {
    static SINGLE: [f32; 2] = [1.0, 0.0];
    static DOUBLE: [f64; 2] = [1.0, 0.0];
    [0, 1].map(|index| {
        if dtype == DType::F64 {
            (&raw const DOUBLE[index]).cast()
        } else {
            (&raw const SINGLE[index]).cast()
        }
    })
}

impl Launch for Algorithm {
    unsafe fn launch(&self, stream: &Stream, arguments: &[Address]) -> Result<()> {
        let Algorithm(descriptors, chosen) = self;
        let (operation, [one, zero]) =
            (descriptors.operation.lock(), one_and_zero(descriptors.dtype));
        if let Some(&bias) = arguments.get(4) {
            set!(
                cublasLtMatmulDescSetAttribute,
                operation.0,
                CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                bias
            )?;
        }
        let [a, b, c, workspace] = [0, 1, 2, 3].map(|index| arguments[index] as *mut c_void);
        let [left, right, result] = descriptors.layouts.each_ref().map(|layout| layout.0);
        let (handle, algorithm, stream) =
            (descriptors.handle.raw.0, &raw const chosen.algo, stream.raw().cast());
        // SAFETY: the descriptors are live, and the caller vouches for the addresses.
        check(unsafe {
            sys::cublasLtMatmul(
                handle,
                operation.0,
                one,
                a,
                left,
                b,
                right,
                zero,
                c,
                result,
                c,
                result,
                algorithm,
                workspace,
                chosen.workspaceSize,
                stream,
            )
        })
    }

    fn workspace_bytes(&self) -> usize {
        self.1.workspaceSize
    }
}
