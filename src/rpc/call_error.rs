//! Why the controller turned a call down, whichever way the call came in.

use crate::model::Invalid;

/// The gRPC service turns this into a status, and the dashboard into a page.
#[derive(Debug, Clone)]
pub struct CallError {
    pub kind: CallErrorKind,
    /// The cause and the remedy.
    pub message: String,
}

/// These have the meanings of gRPC's status codes of the same names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallErrorKind {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    FailedPrecondition,
    ResourceExhausted,
    Aborted,
    Unavailable,
}

impl CallError {
    pub fn new(kind: CallErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::InvalidArgument, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::NotFound, message)
    }

    pub fn already_exists(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::AlreadyExists, message)
    }

    pub fn permission_denied(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::PermissionDenied, message)
    }

    pub fn failed_precondition(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::FailedPrecondition, message)
    }

    pub fn resource_exhausted(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::ResourceExhausted, message)
    }

    pub fn aborted(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::Aborted, message)
    }

    pub fn stopping() -> Self {
        Self::new(CallErrorKind::Unavailable, "the controller is stopping")
    }
}

impl From<Invalid> for CallError {
    fn from(why: Invalid) -> Self {
        Self::invalid_argument(why.0)
    }
}
