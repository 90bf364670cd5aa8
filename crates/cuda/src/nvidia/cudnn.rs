//! Convolutions on cuDNN.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnConvolutionBwdDataAlgo_t::{self, *};
use cudarc::cudnn::sys::cudnnConvolutionBwdFilterAlgo_t::{self, *};
use cudarc::cudnn::sys::cudnnConvolutionFwdAlgo_t::{self, *};
use cudarc::cudnn::sys::{self, cudnnDataType_t, cudnnMathType_t, cudnnStatus_t};
use parking_lot::Mutex;
use seafan_graph::primitives::ConvRole;
use seafan_graph::{Error, Result};
use seafan_tensor::{DType, Layout};

use super::stream::Stream;
use super::tuning::fastest;
use super::{Gpu, Launch, Owned, missing, one_and_zero, owned};
use crate::backend::Address;
use crate::convolution::{Convolution, Window};

/// An algorithm other than the first may use this much workspace.
const MOST_WORKSPACE_BYTES: usize = 1 << 30;

fn check(status: cudnnStatus_t) -> Result<()> {
    if status == cudnnStatus_t::CUDNN_STATUS_SUCCESS {
        Ok(())
    } else {
        Err(Error::Device(format!("cuDNN: {status:?}")))
    }
}

pub(super) struct Handle {
    /// It holds the stream, which each launch sets.
    raw: Mutex<Owned<sys::cudnnHandle_t>>,
    version: usize,
}

impl Handle {
    pub fn new() -> Result<Arc<Handle>> {
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("cuDNN (libcudnn), which convolutions need,", "nvidia-cudnn-cu13"));
        }
        // SAFETY: it takes nothing.
        let version = unsafe { sys::cudnnGetVersion() };
        if version < 90_000 {
            return Err(Error::Device(format!("cuDNN is version {}. Install 9", version / 1000)));
        }
        Ok(Arc::new(Handle {
            raw: Mutex::new(owned!(check, sys::cudnnCreate; sys::cudnnDestroy)?),
            version,
        }))
    }
}

#[derive(Clone, Copy)]
enum Method {
    Forward(cudnnConvolutionFwdAlgo_t),
    InputGradient(cudnnConvolutionBwdDataAlgo_t),
    FilterGradient(cudnnConvolutionBwdFilterAlgo_t),
}

impl Method {
    /// Those that cuDNN documents as deterministic, the most general first. The Fourier ones are
    /// left out: they would spread one NaN over a whole image.
    fn all(role: ConvRole) -> Vec<Method> {
        match role {
            ConvRole::Forward => [
                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
                CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
                CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD,
                CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
            ]
            .map(Method::Forward)
            .into(),
            ConvRole::InputGradient => [
                CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
                CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD,
                CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
            ]
            .map(Method::InputGradient)
            .into(),
            ConvRole::FilterGradient => [
                CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
                CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
            ]
            .map(Method::FilterGradient)
            .into(),
        }
    }
}

struct Descriptors {
    handle: Arc<Handle>,
    x: Owned<sys::cudnnTensorDescriptor_t>,
    w: Owned<sys::cudnnFilterDescriptor_t>,
    y: Owned<sys::cudnnTensorDescriptor_t>,
    conv: Owned<sys::cudnnConvolutionDescriptor_t>,
    dtype: DType,
}

fn integers<T: TryInto<i32>>(values: impl IntoIterator<Item = T>) -> Result<Vec<i32>> {
    let too_large =
        |_| Error::Device("a convolution is too large for cuDNN: use a smaller batch".into());
    values.into_iter().map(|value| value.try_into().map_err(too_large)).collect()
}

impl Descriptors {
    fn new(handle: Arc<Handle>, convolution: &Convolution) -> Result<Descriptors> {
        let data = if convolution.dtype == DType::F64 {
            cudnnDataType_t::CUDNN_DATA_DOUBLE
        } else {
            cudnnDataType_t::CUDNN_DATA_FLOAT
        };
        let [x, w, y] = convolution.shapes();
        let image = |shape: Vec<usize>| {
            let (strides, sizes) =
                (integers(Layout::contiguous(&shape).strides)?, integers(shape)?);
            let image =
                owned!(check, sys::cudnnCreateTensorDescriptor; sys::cudnnDestroyTensorDescriptor)?;
            // SAFETY: both lists have that many entries.
            check(unsafe {
                sys::cudnnSetTensorNdDescriptor(
                    image.0,
                    data,
                    sizes.len() as i32,
                    sizes.as_ptr(),
                    strides.as_ptr(),
                )
            })
            .map(|()| image)
        };
        let each = |number: fn(&Window) -> usize| integers(convolution.axes.iter().map(number));
        let (sizes, pads, strides, dilations) = (
            integers(w)?,
            each(|axis| axis.pad_before)?,
            each(|axis| axis.stride)?,
            each(|axis| axis.dilation)?,
        );
        let w = owned!(check, sys::cudnnCreateFilterDescriptor; sys::cudnnDestroyFilterDescriptor)?;
        let conv = owned!(check, sys::cudnnCreateConvolutionDescriptor; sys::cudnnDestroyConvolutionDescriptor)?;
        // cuDNN's default math uses TF32.
        let math = if convolution.tf32 {
            cudnnMathType_t::CUDNN_DEFAULT_MATH
        } else {
            cudnnMathType_t::CUDNN_FMA_MATH
        };
        let (format, mode) = (
            sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW,
            sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
        );
        // SAFETY: the descriptors are live, and each list has the length that is given.
        unsafe {
            check(sys::cudnnSetFilterNdDescriptor(
                w.0,
                data,
                format,
                sizes.len() as i32,
                sizes.as_ptr(),
            ))?;
            check(sys::cudnnSetConvolutionNdDescriptor(
                conv.0,
                pads.len() as i32,
                pads.as_ptr(),
                strides.as_ptr(),
                dilations.as_ptr(),
                mode,
                data,
            ))?;
            check(sys::cudnnSetConvolutionGroupCount(conv.0, convolution.groups as i32))?;
            check(sys::cudnnSetConvolutionMathType(conv.0, math))?;
        }
        Ok(Descriptors { handle, x: image(x)?, w, y: image(y)?, conv, dtype: convolution.dtype })
    }

    /// The workspace that a method needs, if it can do this convolution.
    fn workspace(&self, method: Method) -> Option<usize> {
        let (handle, x, w, y, conv, mut bytes) =
            (self.handle.raw.lock(), self.x.0, self.w.0, self.y.0, self.conv.0, 0);
        // SAFETY: the descriptors are live, and it writes one size.
        let status = unsafe {
            match method {
                Method::Forward(own) => sys::cudnnGetConvolutionForwardWorkspaceSize(
                    handle.0, x, w, conv, y, own, &mut bytes,
                ),
                Method::InputGradient(own) => sys::cudnnGetConvolutionBackwardDataWorkspaceSize(
                    handle.0, w, y, conv, x, own, &mut bytes,
                ),
                Method::FilterGradient(own) => sys::cudnnGetConvolutionBackwardFilterWorkspaceSize(
                    handle.0, x, y, conv, w, own, &mut bytes,
                ),
            }
        };
        check(status).ok().map(|()| bytes)
    }
}

struct Algorithm {
    descriptors: Arc<Descriptors>,
    method: Method,
    workspace: usize,
}

pub(super) fn prepare(
    gpu: &Gpu,
    handle: Arc<Handle>,
    convolution: &Convolution,
) -> Result<Box<dyn Launch>> {
    let problem = format!("cuDNN {} {convolution:?}", handle.version);
    let descriptors = Arc::new(Descriptors::new(handle, convolution)?);
    let able = Method::all(convolution.role).into_iter().filter_map(|method| {
        Some(Algorithm {
            workspace: descriptors.workspace(method)?,
            descriptors: descriptors.clone(),
            method,
        })
    });
    let candidates = able
        .enumerate()
        .filter(|(index, own)| *index == 0 || own.workspace <= MOST_WORKSPACE_BYTES)
        .map(|(_, own)| Box::new(own) as _)
        .collect();
    let [first, second, result] = convolution
        .argument_shapes()
        .map(|shape| shape.iter().product::<usize>() * convolution.dtype.size());
    let bytes = [first, second, result, 0];
    fastest(gpu, &problem, convolution.flops(), &bytes, candidates)
}

impl Launch for Algorithm {
    unsafe fn launch(&self, stream: &Stream, arguments: &[Address]) -> Result<()> {
        let Descriptors { handle, x, w, y, conv, dtype } = &*self.descriptors;
        let ([one, zero], handle, bytes) =
            (one_and_zero(*dtype), handle.raw.lock(), self.workspace);
        let [first, second, result, workspace] =
            [0, 1, 2, 3].map(|index| arguments[index] as *mut c_void);
        // SAFETY: the descriptors are live, and the caller vouches for the addresses.
        unsafe {
            check(sys::cudnnSetStream(handle.0, stream.raw().cast()))?;
            check(match self.method {
                Method::Forward(own) => sys::cudnnConvolutionForward(
                    handle.0, one, x.0, first, w.0, second, conv.0, own, workspace, bytes, zero,
                    y.0, result,
                ),
                Method::InputGradient(own) => sys::cudnnConvolutionBackwardData(
                    handle.0, one, w.0, second, y.0, first, conv.0, own, workspace, bytes, zero,
                    x.0, result,
                ),
                Method::FilterGradient(own) => sys::cudnnConvolutionBackwardFilter(
                    handle.0, one, x.0, first, y.0, second, conv.0, own, workspace, bytes, zero,
                    w.0, result,
                ),
            })
        }
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace
    }
}
