//! A site's way out of line: a few bytes after its function that say which site missed.

use iced_x86::{Code, Register};

use super::operand::{at, branch_through, low32, untracked, x86};
use super::{Form, Link, Links};
use crate::case::Kind;
use crate::native::asm::{self, Assembler, Encoding, Imm32, Imm64, Span, TRAP};

/// In place of a site's position, when a stub asks for an accessor call rather than a miss.
pub(crate) const ACCESSOR_CALL: u32 = u32::MAX;

/// Whether a function and icpatch's own code are within a rel32 of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Near,
    Far,
}

impl Reach {
    /// The size of each entry, but for one that has a fallback or calls accessors, or a near call that has a
    /// slow path.
    pub(crate) const fn entry_size(self) -> usize {
        if matches!(self, Self::Near) { 16 } else { 40 }
    }

    /// The size of the longest entry.
    pub(crate) const LONGEST: usize = 80;
}

/// Where a site's misses go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Handler,
    /// To the VM's own code.
    SlowPath,
    /// To the VM's own code while the site has passes, and otherwise to the handler.
    Fallback,
}

/// The bytes of an entry, and its landmarks.
///
/// ```text
///           to the handler:            to the VM's slow path:
/// miss:     mov  s0, <site position>   mov  s0, <site id>
/// call:     call thunk                 jmp  slow
///           jmp  done                  ; or, for a tail call, `jmp s1`
///
///           to a fallback:
/// miss:     mov  s0, <address of its passes>
///           dec  dword [s0]
///           jns  fallback
///           ...                        ; and on to the handler
///
///           far:
///           dq   <miss, or a stub>     ; patched in place of the site's jump
/// hop:      notrack jmp [that word]
/// miss:     ...                        ; as above, with the thunk's address in a last word
///
///           a call site's, whose thunk and stubs jump on to the target:
/// hop:      call <miss, or a stub>     ; patched; if it is far, through a first word
///           jmp  done
///           mov  eax, <site position>  ; never run: the thunk is the miss, and reads this
///
///           after any of those, if the form calls accessors:
///           notrack call s1
///           jmp  done
/// ```
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) bytes: Vec<u8>,
    /// Where the site's dispatch jump goes at first.
    pub(crate) hop: usize,
    miss: Option<usize>,
    pub(crate) call: Option<usize>,
    pub(crate) direct_call: Option<usize>,
    /// Where a call site's target, or an accessor, returns to.
    pub(crate) returns: Option<usize>,
    /// What is patched in place of the site's own branches.
    pub(crate) patched_hop: Option<Span>,
    pub(crate) links: Links,
}

impl Entry {
    /// How far a call site's position is from its entry's return address.
    pub(super) const NUMBER: i64 = 6;

    /// The entries of one template, by their `Reach` and then their `Exit`.
    pub(super) fn all(form: &Form) -> Result<[[Self; 3]; 2], asm::Error> {
        let each = |reach| {
            let new = |exit| Self::new(form, reach, exit);
            Ok([new(Exit::Handler)?, new(Exit::SlowPath)?, new(Exit::Fallback)?])
        };
        Ok([each(Reach::Near)?, each(Reach::Far)?])
    }

    fn new(form: &Form, reach: Reach, exit: Exit) -> Result<Self, asm::Error> {
        let (mut asm, [s0, s1], is_far) = (Assembler::new(), form.scratch, reach == Reach::Far);
        let (start, literal, mut fields) = (asm.label(), asm.label(), Vec::new());
        let word = |offset| Span { offset, encoding: Encoding::Any64, instruction: offset..offset };
        let branch = |asm: &mut Assembler, code| asm.patchable_branch(code, start).index;
        let number = |asm: &mut Assembler, register| {
            asm.patchable::<Imm32>(x86!(Mov_r32_imm32, register, 0)).index
        };
        asm.bind(start);
        asm.bytes(if is_far { &[0; 8] } else { &[] });
        let hop = asm.offset();
        match (form.calls_out(), is_far) {
            (true, true) => branch_through(&mut asm, Code::Call_rm64, start),
            (true, false) => fields.push((branch(&mut asm, Code::Call_rel32_64), Link::Miss)),
            (false, true) => branch_through(&mut asm, Code::Jmp_rm64, start),
            (false, false) => {}
        }
        let mut returns = form.calls_out().then(|| asm.offset());
        fields.extend(returns.map(|_| (branch(&mut asm, Code::Jmp_rel32_64), Link::Done)));

        let has_number = form.calls_out() && exit != Exit::SlowPath;
        fields.extend(has_number.then(|| (number(&mut asm, Register::EAX), Link::Site)));
        let miss = Some(asm.offset()).filter(|_| !has_number || exit == Exit::Fallback);

        let wide =
            |asm: &mut Assembler| asm.patchable::<Imm64>(x86!(Mov_r64_imm64, s0, 0u64)).index;
        if exit == Exit::Fallback {
            fields.push((wide(&mut asm), Link::Passes));
            asm.emit(x86!(Dec_rm32, at(s0, 0)));
            fields.push((branch(&mut asm, Code::Jns_rel32_64), Link::Own));
        }
        let (mut call, reaches_thunk) = (None, miss.is_some() && exit != Exit::SlowPath);
        if exit == Exit::SlowPath {
            let is_point = form.kind == Kind::InvalidationPoint;
            fields.extend((!is_point).then(|| (wide(&mut asm), Link::Site)));
            fields.push((branch(&mut asm, Code::Jmp_rel32_64), Link::Own));
        } else if reaches_thunk && form.calls_out() {
            match is_far {
                true => branch_through(&mut asm, Code::Jmp_rm64, literal),
                false => fields.push((branch(&mut asm, Code::Jmp_rel32_64), Link::Thunk)),
            }
        } else if reaches_thunk {
            fields.push((number(&mut asm, low32(s0)), Link::Site));
            call = Some(asm.offset());
            if is_far {
                asm.emit_to(x86!(Call_rm64, at(Register::RIP, 0)), literal);
            } else {
                fields.push((branch(&mut asm, Code::Call_rel32_64), Link::Thunk));
            }
            if form.is_tail {
                asm.emit(untracked(x86!(Jmp_rm64, s1)));
            } else {
                fields.push((branch(&mut asm, Code::Jmp_rel32_64), Link::Done));
            }
        }
        let direct_call = form.calls_accessors.then(|| asm.offset());
        if form.calls_accessors {
            asm.emit(untracked(x86!(Call_rm64, s1)));
            returns = Some(asm.offset());
            fields.push((branch(&mut asm, Code::Jmp_rel32_64), Link::Done));
        }
        asm.bind(literal);
        let far_thunk = (reaches_thunk && is_far).then(|| (word(asm.offset()), Link::Thunk));
        asm.bytes(if far_thunk.is_some() { &[0; 8] } else { &[] });

        let code = asm.finish()?;
        let spans = fields.into_iter().map(|(index, link)| (code.fields[index].clone(), link));
        let first = is_far.then(|| (word(0), Link::Miss));
        let links = Links(first.into_iter().chain(spans).chain(far_thunk).collect());
        let patched_hop = links.to(Link::Miss).next().cloned();
        let mut bytes = code.bytes;
        bytes.resize(bytes.len().next_multiple_of(reach.entry_size()), TRAP);
        Ok(Self { bytes, hop, miss, call, direct_call, returns, patched_hop, links })
    }

    /// Where a miss goes, if the entry is at `address`.
    pub(crate) fn miss(&self, address: usize, thunk: usize) -> usize {
        self.miss.map_or(thunk, |miss| address + miss)
    }
}
