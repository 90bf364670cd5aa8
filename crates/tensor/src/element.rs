//! Element types, and conversion between them.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// Evaluates an expression with `$T` standing for the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    (@as $T:ident = $type:ty => $body:expr) => {{
        type $T = $type;
        $body
    }};
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::Bool => $crate::with_element!(@as $T = bool => $body),
            $crate::DType::U8 => $crate::with_element!(@as $T = u8 => $body),
            $crate::DType::U16 => $crate::with_element!(@as $T = u16 => $body),
            $crate::DType::U32 => $crate::with_element!(@as $T = u32 => $body),
            $crate::DType::U64 => $crate::with_element!(@as $T = u64 => $body),
            $crate::DType::I8 => $crate::with_element!(@as $T = i8 => $body),
            $crate::DType::I16 => $crate::with_element!(@as $T = i16 => $body),
            $crate::DType::I32 => $crate::with_element!(@as $T = i32 => $body),
            $crate::DType::I64 => $crate::with_element!(@as $T = i64 => $body),
            $crate::DType::F16 => $crate::with_element!(@as $T = $crate::f16 => $body),
            $crate::DType::BF16 => $crate::with_element!(@as $T = $crate::bf16 => $body),
            $crate::DType::F32 => $crate::with_element!(@as $T = f32 => $body),
            $crate::DType::F64 => $crate::with_element!(@as $T = f64 => $body),
        }
    };
}

impl DType {
    /// Every element type.
    pub const ALL: [DType; 13] = {
        use DType::*;
        [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
    };

    /// Bytes per element.
    pub const fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    /// Whether this is a signed or unsigned integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, DType::Bool)
    }

    /// Whether the type has negative values.
    pub const fn is_signed(self) -> bool {
        !matches!(self, DType::Bool | DType::U8 | DType::U16 | DType::U32 | DType::U64)
    }

    /// The least value: minus infinity for a float.
    pub fn lowest(self) -> Scalar {
        if self == DType::Bool { Scalar::Int(0) } else { Scalar::Float(-f64::INFINITY).cast(self) }
    }

    /// The greatest value: infinity for a float.
    pub fn highest(self) -> Scalar {
        Scalar::Float(f64::INFINITY).cast(self)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One element of any type, held exactly. A boolean is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scalar {
    /// A boolean or an integer.
    Int(i128),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The value that a tensor of type `dtype` would hold. See [`Element::from_scalar`].
    pub fn cast(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => T::from_scalar(self).to_scalar())
    }

    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        f64::from_scalar(self)
    }

    /// The value as an integer, truncated if it is a float.
    #[inline]
    pub fn to_i128(self) -> i128 {
        match self {
            Scalar::Int(value) => value,
            Scalar::Float(value) => value as i128,
        }
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        value.to_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Int(value) => value.fmt(f),
            Scalar::Float(value) => fmt::Debug::fmt(value, f),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold.
pub trait Element:
    sealed::Sealed + NoUninit + CheckedBitPattern + Default + PartialOrd + fmt::Debug + Send + Sync
{
    /// This type's tag.
    const DTYPE: DType;

    /// The exact value.
    fn to_scalar(self) -> Scalar;

    /// Converts as every cast in Seafan does. A float becomes an integer by truncating and
    /// saturating, with NaN as 0. An integer wraps into a narrower one. All but zero is `true`.
    /// A value reaches `f16` or `bf16` by way of `f32`, the type in which they are computed.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! elements {
    ($($T:ty, $dtype:ident: |$x:ident| $widen:expr, $from_int:expr, $from_float:expr;)*) => {$(
        impl sealed::Sealed for $T {}

        impl Element for $T {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                let $x = self;
                $widen
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Int($x) => $from_int,
                    Scalar::Float($x) => $from_float,
                }
            }
        }
    )*};
}

elements! {
    bool, Bool: |x| Scalar::Int(x.into()), x != 0, x != 0.0;
    u8, U8: |x| Scalar::Int(x.into()), x as u8, x as u8;
    u16, U16: |x| Scalar::Int(x.into()), x as u16, x as u16;
    u32, U32: |x| Scalar::Int(x.into()), x as u32, x as u32;
    u64, U64: |x| Scalar::Int(x.into()), x as u64, x as u64;
    i8, I8: |x| Scalar::Int(x.into()), x as i8, x as i8;
    i16, I16: |x| Scalar::Int(x.into()), x as i16, x as i16;
    i32, I32: |x| Scalar::Int(x.into()), x as i32, x as i32;
    i64, I64: |x| Scalar::Int(x.into()), x as i64, x as i64;
    f16, F16: |x| Scalar::Float(x.into()), f16::from_f32(x as f32), f16::from_f32(x as f32);
    bf16, BF16: |x| Scalar::Float(x.into()), bf16::from_f32(x as f32), bf16::from_f32(x as f32);
    f32, F32: |x| Scalar::Float(x.into()), x as f32, x as f32;
    f64, F64: |x| Scalar::Float(x), x as f64, x;
}
