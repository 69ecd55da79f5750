//! Why a patch failed, or why an access took the slow way.

use std::{fmt, io};

use super::named;

named! {
    /// Why a patch failed, or why an access took the slow way.
    pub enum Reason {
        /// The site was emitted without an inline form for this kind of field.
        NoInlineForm = "no_inline_form",
        /// The site's own bytes, or its cell, are taken by another case.
        InlineTaken = "inline_taken",
        /// Another thread may still be using the case that was last inline.
        InlineInUse = "inline_in_use",
        /// The code is not what was written there; a debugger may have set a breakpoint.
        UnexpectedBytes = "unexpected_bytes",
        /// The value does not fit its field.
        OutOfRange = "out_of_range",
        /// A system call, or the VM's writer, failed.
        Refused {
            /// The call's name.
            call: &'static str,
            /// Its error number, or 0 if it gave none.
            errno: i32,
        } = "refused",
        /// The code space has reached its limit.
        CodeSpaceFull = "code_space_full",
        /// The field is out of line, and the site was emitted for in-object fields.
        NotInObject = "not_inobject",
        /// The field belongs to a prototype.
        Inherited = "inherited",
        /// The property is a constant.
        Constant = "constant",
        /// The property does not exist.
        Absent = "absent",
        /// The property has a getter or a setter.
        Accessor = "accessor",
        /// The store adds a property.
        Transition = "transition",
        /// The key of a keyed site is a name.
        KeyedByName = "keyed_by_name",
        /// The site has seen more maps than the policy allows.
        Megamorphic = "megamorphic",
        /// The receiver failed the tag test, and is none of the layout's immediates.
        NotAnObject = "not_an_object",
        /// The VM's lookup said not to cache, and why.
        Uncacheable(&'static str) = "uncacheable",
        /// The case cannot serve this site or layout, and why.
        InvalidCase(&'static str) = "invalid_case",
        /// An invalidation or a collection came between the lookup and the patch.
        Stale = "stale",
        /// The site, or the code, was disabled or freed.
        Gone = "gone",
        /// The site is still warming up.
        WarmingUp = "warming_up",
        /// The site waits after a setback, or the table has not seen this case before.
        BackingOff = "backing_off",
        /// The site has a case for this map, whose bounds, hole or null check failed; or another
        /// thread has only just cached it; or the second guard of the host's case does not hold.
        CheckFailed = "check_failed",
        /// The store may append an element.
        Append = "append",
        /// The call's target is over 2 GiB from the site.
        FarTarget = "far_target",
        /// The receiver is an immediate.
        Immediate = "immediate",
        /// The case has a second guard.
        SecondGuard = "second_guard",
        /// The field is a narrow one.
        Narrow = "narrow",
        /// The callee is read from a field.
        FieldCall = "field_call",
    }
}

impl Reason {
    pub(crate) fn refused(call: &'static str, error: &io::Error) -> Self {
        Self::Refused { call, errno: error.raw_os_error().unwrap_or(0) }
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
