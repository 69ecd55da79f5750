//! A site's way out of line: a few bytes after its function that say which site missed.

use iced_x86::{Code, Instruction, Register};

use super::operand::{at, jump_through, low32};
use crate::asm::{self, Assembled, Assembler, Imm32, Imm64, Label, Rel32, Span, TRAP};

/// In place of a site's number, when a stub asks for an accessor call rather than a miss.
pub(crate) const ACCESSOR_CALL: u32 = u32::MAX;

/// Whether a function and icpatch's own code are within a rel32 of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Near,
    Far,
}

impl Reach {
    /// The size of each entry.
    pub(crate) const fn entry_size(self) -> usize {
        match self {
            Self::Near => 16,
            Self::Far => 40,
        }
    }
}

/// The bytes of an entry, and its landmarks.
///
/// ```text
///           near, to the handler:      near, to the VM's slow path:
/// miss:     mov  s0, <site number>     mov  s0, <site id>
/// call:     call thunk                 jmp  slow
///           jmp  done
///
///           far:
///           dq   <miss, or a stub>     ; patched in place of the site's jump
/// hop:      notrack jmp [that word]
/// miss:     ...                        ; as above, with the thunk's address in a last word
/// ```
#[derive(Debug)]
pub(crate) struct Entry {
    bytes: Vec<u8>,
    /// Where the site's dispatch jump goes at first.
    pub(crate) hop: usize,
    pub(crate) miss: usize,
    pub(crate) call: Option<usize>,
    site: Span,
    near_thunk: Option<Span>,
    far_thunk: Option<usize>,
    resume: Span,
}

/// The four entries of one template.
#[derive(Debug)]
pub(crate) struct Entries([[Entry; 2]; 2]);

impl Entries {
    pub(super) fn new(s0: Register) -> Result<Self, asm::Error> {
        let both = |reach: Reach| Ok([Entry::new(s0, reach, false)?, Entry::new(s0, reach, true)?]);
        Ok(Self([both(Reach::Near)?, both(Reach::Far)?]))
    }

    #[inline]
    pub(crate) fn get(&self, reach: Reach, own_slow_path: bool) -> &Entry {
        &self.0[reach as usize][usize::from(own_slow_path)]
    }
}

impl Entry {
    fn new(s0: Register, reach: Reach, own_slow_path: bool) -> Result<Self, asm::Error> {
        let mut asm = Assembler::new();
        let [start, literal]: [Label; 2] = [asm.label(), asm.label()];
        asm.bind(start);
        let mut hop: usize = 0;
        if reach == Reach::Far {
            asm.bytes(&[0; 8]);
            hop = asm.offset();
            jump_through(&mut asm, start);
        }
        let miss: usize = asm.offset();
        let (mut id, mut number, mut call, mut near_thunk) = (None, None, None, None);
        if own_slow_path {
            id = Some(asm.patchable::<Imm64>(Instruction::with2(Code::Mov_r64_imm64, s0, 0u64)));
        } else {
            let site = Instruction::with2(Code::Mov_r32_imm32, low32(s0), 0);
            number = Some(asm.patchable::<Imm32>(site));
            call = Some(asm.offset());
            match reach {
                Reach::Near => near_thunk = Some(asm.patchable_branch(Code::Call_rel32_64, start)),
                Reach::Far => {
                    asm.emit_to(Instruction::with1(Code::Call_rm64, at(Register::RIP, 0)), literal);
                }
            }
        }
        let resume: asm::Field<Rel32> = asm.patchable_branch(Code::Jmp_rel32_64, start);
        let far_thunk: Option<usize> =
            (reach == Reach::Far && call.is_some()).then(|| asm.offset());
        asm.bind(literal);
        let code: Assembled = asm.finish()?;
        let mut bytes: Vec<u8> = code.bytes.clone();
        bytes.resize(reach.entry_size(), TRAP);
        let site: Option<Span> = id.map(|id| code.span(id)).or(number.map(|n| code.span(n)));
        Ok(Self {
            bytes,
            hop,
            miss,
            call,
            site: site.expect("one of the two was emitted"),
            near_thunk: near_thunk.map(|field| code.span(field)),
            far_thunk,
            resume: code.span(resume),
        })
    }

    /// Fills `entry`, which is to run at `address`. `resume` is the end of the site, or the VM's
    /// slow path; `site` is the site's id, whose low half is its number.
    #[inline]
    pub(crate) fn stamp(
        &self,
        entry: &mut [u8],
        address: usize,
        site: u64,
        thunk: usize,
        resume: usize,
    ) {
        let aim = |entry: &mut [u8], jump: &Span, target: usize| {
            jump.stamp(entry, target.wrapping_sub(address + jump.instruction.end) as u64);
        };
        entry.copy_from_slice(&self.bytes);
        self.site.stamp(entry, site);
        aim(entry, &self.resume, resume);
        if let Some(call) = &self.near_thunk {
            aim(entry, call, thunk);
        }
        if self.hop != 0 {
            entry[..8].copy_from_slice(&(address + self.miss).to_le_bytes());
        }
        if let Some(literal) = self.far_thunk {
            entry[literal..][..8].copy_from_slice(&thunk.to_le_bytes());
        }
    }
}
