//! Errors, and where in the user's program they arose.

use std::fmt;
use std::sync::Arc;

use seafan_tensor::TensorError;
use seafan_tensor::files::FileError;

use crate::{Origin, Type};

/// A result with Seafan's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong in Seafan.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operation was given operands or arguments that it can't take.
    #[error(transparent)]
    Operation(Arc<OperationError>),
    /// A program was declared, or called, wrongly.
    #[error("{0}")]
    Invalid(String),
    /// A device failed, or can't run the program.
    #[error("{0}")]
    Device(String),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// A file could not be read or written.
    #[error(transparent)]
    File(Arc<FileError>),
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Error {
        Error::File(Arc::new(error))
    }
}

// `main` and `unwrap` print errors with `Debug`, and their readers want the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What was wrong with one operation, and where it was written.
#[derive(Debug)]
pub struct OperationError {
    /// What was wrong.
    pub problem: Problem,
    /// The types of its operands.
    pub operands: Vec<Type>,
    /// Its name, layer and source line.
    pub origin: Arc<Origin>,
}

impl std::error::Error for OperationError {}

impl fmt::Display for OperationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { operation, scope, location, backward } = &*self.origin;
        let operands: Vec<_> = self.operands.iter().map(Type::to_string).collect();
        let gradient = if *backward { "the gradient of " } else { "" };
        write!(f, "{gradient}{operation}({}): {}", operands.join(", "), self.problem)?;
        if !scope.is_empty() {
            write!(f, "\n  in `{scope}`")?;
        }
        location.map_or(Ok(()), |location| write!(f, "\n  at {location}"))
    }
}

/// A complaint that doesn't yet know which operation it is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem(pub String);

/// The result of a type rule, an evaluation or a check of arguments.
pub type Check<T> = std::result::Result<T, Problem>;

impl Problem {
    /// Ties the complaint to an operation.
    pub fn at(self, origin: &Arc<Origin>, operands: Vec<Type>) -> Error {
        Error::Operation(Arc::new(OperationError {
            problem: self,
            operands,
            origin: origin.clone(),
        }))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<TensorError> for Problem {
    fn from(error: TensorError) -> Problem {
        Problem(error.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        Problem(error.to_string())
    }
}

/// Returns a [`Problem`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Problem(format!($($message)+)))
    };
}

/// Returns a [`Problem`] with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::refuse!($($message)+),
        }
    };
}
