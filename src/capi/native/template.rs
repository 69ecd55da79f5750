//! Forms, and their templates as bytes.

use std::mem::MaybeUninit;

use iced_x86::Register;

use super::registers::{icpatch_register, numbered, read_register};
use crate::api::{Cache, Mode, Template};
use crate::capi::argument::{StartsWithSize, check_pointer, output, read, slice_field};
use crate::capi::cache::{icpatch_cache, with_cache};
use crate::capi::host::Foreign;
use crate::capi::site::{icpatch_kind, read_kind};
use crate::capi::status::{Outcome, icpatch_status, refuse_if, status};
use crate::case::Room;
use crate::native::emit::Form;
use crate::slab::ones;

/// The sorts of case that a site's own bytes can have room for. They are bits, to be combined.
#[repr(C)]
pub enum icpatch_room {
    ICPATCH_ROOM_FIELD = 1,
    ICPATCH_ROOM_OUT_OF_LINE = 2,
    ICPATCH_ROOM_CONSTANT = 4,
    ICPATCH_ROOM_INHERITED = 8,
    ICPATCH_ROOM_TRANSITION = 16,
    ICPATCH_ROOM_ELEMENT = 32,
    ICPATCH_ROOM_APPEND = 64,
    /// A target that is over 2 GiB from the site, as the VM's own functions may be.
    ICPATCH_ROOM_FAR_TARGET = 128,
    /// The site's other cases, for each of the layout's immediates.
    ICPATCH_ROOM_IMMEDIATE = 256,
    /// All of those above, and a narrow field.
    ICPATCH_ROOM_ANY = 512,
    ICPATCH_ROOM_NARROW = 1024,
    /// A direct call, at a form that `calls_accessors`.
    ICPATCH_ROOM_ACCESSOR = 2048,
    /// A second guard before the site's other cases.
    ICPATCH_ROOM_SECOND_GUARD = 4096,
    /// The same, if it tests a whole 32-bit word, which takes less room.
    ICPATCH_ROOM_VERSION = 8192,
}

/// In the order of their bits.
#[rustfmt::skip]
const ROOMS: [Room; 14] = {
    use Room::*;
    [Field, OutOfLine, Constant, Inherited, Transition, Element, Append, FarTarget, Immediate, Any,
        Narrow, Accessor, SecondGuard, Version]
};

/// The registers and options of a site. It has those registers that its kind needs, and no other.
///
/// A site changes its result, its scratch registers, the flags, and the 128 bytes below `rsp`. It
/// keeps every other register but its `clobbers`, on a miss too. A miss needs 16 KiB of stack
/// beside the host's own.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_form {
    size: usize,
    kind: MaybeUninit<icpatch_kind>,
    /// Or the first word.
    receiver: MaybeUninit<icpatch_register>,
    /// Or the second word.
    key: MaybeUninit<icpatch_register>,
    value: MaybeUninit<icpatch_register>,
    /// A call site may have one too, and puts the target's callee there.
    result: MaybeUninit<icpatch_register>,
    /// `r10` and `r11` by default.
    scratch: [MaybeUninit<icpatch_register>; 2],
    /// Bits of `icpatch_room`. By default a site has room for an own field, an element or a near target.
    room: u32,
    /// A miss may change the registers whose bits are here, such as `1 << ICPATCH_RCX`, and so need
    /// not save them.
    clobbers: u32,
    /// Only objects reach the site.
    without_tag_test: bool,
    /// A miss may change the vector registers, as a C call may, which makes it faster.
    clobbers_vectors: bool,
    /// A call site jumps to its target.
    tail: bool,
    /// A store that hits runs no write barrier, though the host has one.
    without_write_barrier: bool,
    /// Position-independent code that runs after each store that hits, and falls through. Without it,
    /// a hit calls the host's `write_barrier`, and saves as many registers as a miss does.
    write_barrier: *const u8,
    write_barrier_length: usize,
    /// An accessor whose case is `calling` is called directly, as a call site would. It finds the stack and the
    /// operands as they were, and its word in the first scratch register. A getter returns in `result`.
    calls_accessors: bool,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_form {}

/// The bytes of a site, for the VM's assembler to copy. It lasts as long as its cache.
pub struct icpatch_template(());

impl icpatch_form {
    unsafe fn convert(&self) -> Outcome<Form> {
        refuse_if(
            self.room >> ROOMS.len() != 0,
            format_args!("`room` cannot be {:#x}", self.room),
        )?;
        // SAFETY: the struct came from C.
        let register = |given, what| unsafe { read_register(given, what) };
        let (receiver, key) = (register(self.receiver, "receiver")?, register(self.key, "key")?);
        let (value, result) = (register(self.value, "value")?, register(self.result, "result")?);
        // SAFETY: likewise.
        let kind = unsafe { read_kind(self.kind) }?;
        let mut form = Form::with_registers(kind, [receiver, key, value, result]);
        let scratch =
            [register(self.scratch[0], "scratch")?, register(self.scratch[1], "scratch")?];
        if scratch != [Register::None; 2] {
            form.scratch = scratch;
        }
        // SAFETY: C's promise.
        let barrier =
            unsafe { slice_field(self.write_barrier, self.write_barrier_length, "write_barrier") }?;
        let has_both = self.without_write_barrier && !barrier.is_empty();
        refuse_if(has_both, "`without_write_barrier` excludes a `write_barrier`")?;
        form.barrier =
            (self.without_write_barrier || !barrier.is_empty()).then(|| barrier.to_vec());
        form.tests_tag = !self.without_tag_test;
        form.saves_vectors = !self.clobbers_vectors;
        form.is_tail = self.tail;
        form.calls_accessors = self.calls_accessors;
        form = ones(0, self.room.into()).map(|bit| ROOMS[bit]).fold(form, Form::room_for);
        // A bit that is no register's gives one that no form can have.
        Ok(form.clobbers(ones(0, self.clobbers.into()).map(|bit| numbered(bit as u32))))
    }
}

pub(super) fn make_template<M: Mode>(
    cache: &Cache<Foreign, M>,
    form: Form,
) -> Outcome<Template<M>> {
    cache.host().check_misses(form.kind)?;
    Ok(cache.template(form)?)
}

/// A template of the other mode is another cache's, and installing refuses it as that.
pub(super) unsafe fn read_template<M: Mode>(
    given: *const icpatch_template,
) -> Outcome<Template<M>> {
    check_pointer(given.cast::<usize>(), "code_template")?;
    // SAFETY: C's promise.
    Ok(unsafe { Template::from_ptr(given.cast()) })
}

/// Gives the template for a form, which is encoded the first time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_get_template(
    cache: *mut icpatch_cache,
    form: *const icpatch_form,
    code_template: *mut *const icpatch_template,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        let result = output(code_template, "code_template");
        with_cache!(cache, {
            let result = result?;
            let template = make_template(cache, read(form, "form")?.convert()?);
            template.map(|template| result.write(template.as_ptr().cast()))
        })
    }
}

/// Bytes that the library keeps.
#[repr(C)]
pub struct icpatch_bytes {
    start: *const u8,
    length: usize,
}

/// Gives what an assembler that has reached `offset` in its function is to copy there: `padding`, which
/// is a no-op that aligns the site and is empty unless the cache is shared, and then `site`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_template_bytes(
    code_template: *const icpatch_template,
    offset: usize,
    padding: *mut icpatch_bytes,
    site: *mut icpatch_bytes,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (padding, site) = (output(padding, "padding"), output(site, "site"));
        let (padding, site) = (padding?, site?);
        let template: Template = read_template(code_template)?;
        let to_c = |bytes: &[u8]| icpatch_bytes { start: bytes.as_ptr(), length: bytes.len() };
        padding.write(to_c(template.padding(offset)));
        site.write(to_c(template.bytes()));
        Ok(())
    })
}
