//! Why a patch failed, or why an access took the slow way.

use std::{fmt, io};

/// Why a patch failed, or why an access took the slow way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The site was emitted without an inline form for this kind of field.
    NoInlineForm,
    /// Every inline slot holds another map.
    InlineTaken,
    /// Another thread may still be using the inline slot's old offset.
    InlineInUse,
    /// The code is not what was written there; a debugger may have set a breakpoint.
    UnexpectedBytes,
    /// The value does not fit its field.
    OutOfRange,
    /// A system call, or the VM's writer, failed.
    Refused {
        /// The call's name.
        call: &'static str,
        /// Its error number, or 0 if it gave none.
        errno: i32,
    },
    /// The code space has reached its limit.
    CodeSpaceFull,
    /// The field is out of line, and the site was emitted for in-object fields.
    NotInObject,
    /// The field belongs to a prototype.
    Inherited,
    /// The property is a constant.
    Constant,
    /// The property does not exist.
    Absent,
    /// The property has a getter or a setter.
    Accessor,
    /// The store adds a property.
    Transition,
    /// The key of a keyed site is a name.
    KeyedByName,
    /// The site has seen more maps than the policy allows.
    Megamorphic,
    /// The receiver failed the tag test, and is none of the layout's immediates.
    NotAnObject,
    /// The VM's lookup said not to cache, and why.
    Uncacheable(&'static str),
    /// The case cannot serve this site or layout, and why.
    InvalidCase(&'static str),
    /// An invalidation or a collection came between the lookup and the patch.
    Stale,
    /// The site, or the code, was disabled or freed.
    Gone,
    /// The site is still warming up.
    WarmingUp,
    /// The site has failed lately, and waits before it tries again.
    BackingOff,
    /// The site has failed too often, and no longer tries.
    GaveUp,
    /// The site has a case for this map, whose bounds, hole or null check failed; or another
    /// thread has only just cached it.
    CheckFailed,
    /// The store may append an element.
    Append,
    /// The call's target is over 2 GiB from the site.
    FarTarget,
    /// The receiver is an immediate.
    Immediate,
}

impl Reason {
    pub(crate) fn refused(call: &'static str, error: &io::Error) -> Self {
        Self::Refused { call, errno: error.raw_os_error().unwrap_or(0) }
    }

    /// The stable name in event logs, such as `not_inobject`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NoInlineForm => "no_inline_form",
            Self::InlineTaken => "inline_taken",
            Self::InlineInUse => "inline_in_use",
            Self::UnexpectedBytes => "unexpected_bytes",
            Self::OutOfRange => "out_of_range",
            Self::Refused { .. } => "refused",
            Self::CodeSpaceFull => "code_space_full",
            Self::NotInObject => "not_inobject",
            Self::Inherited => "inherited",
            Self::Constant => "constant",
            Self::Absent => "absent",
            Self::Accessor => "accessor",
            Self::Transition => "transition",
            Self::KeyedByName => "keyed_by_name",
            Self::Megamorphic => "megamorphic",
            Self::NotAnObject => "not_an_object",
            Self::Uncacheable(_) => "uncacheable",
            Self::InvalidCase(_) => "invalid_case",
            Self::Stale => "stale",
            Self::Gone => "gone",
            Self::WarmingUp => "warming_up",
            Self::BackingOff => "backing_off",
            Self::GaveUp => "gave_up",
            Self::CheckFailed => "check_failed",
            Self::Append => "append",
            Self::FarTarget => "far_target",
            Self::Immediate => "immediate",
        }
    }

    /// What [`as_str`](Self::as_str) leaves out: the VM's words, or the call and its error.
    pub(crate) fn detail(self) -> Option<String> {
        match self {
            Self::Refused { call, errno: 0 } => Some(call.to_owned()),
            Self::Refused { call, errno } => {
                Some(format!("{call}: {}", io::Error::from_raw_os_error(errno)))
            }
            Self::Uncacheable(why) | Self::InvalidCase(why) => Some(why.to_owned()),
            _ => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_str().replace('_', " "))?;
        self.detail().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

impl std::error::Error for Reason {}
