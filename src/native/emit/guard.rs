//! The tests that come before a case's steps: of tags, maps, words and keys.

use iced_x86::{Code, MemoryOperand, Register};

use super::emitter::{Emitter, Operand};
use super::operand::{at, low8, low32, x86};
use crate::case::{Guard, IndexKey, IndexTest, Op, Pattern, Record, TagTest, Width};
use crate::native::asm::{Imm32, Imm64, Label};

const EQUAL: [Code; 2] = [Code::Je_rel32_64, Code::Jne_rel32_64];
const NOT_EQUAL: [Code; 2] = [Code::Jne_rel32_64, Code::Je_rel32_64];
const NOT_ABOVE: [Code; 2] = [Code::Jbe_rel32_64, Code::Ja_rel32_64];
const NOT_BELOW: [Code; 2] = [Code::Jae_rel32_64, Code::Jb_rel32_64];

impl Emitter<'_> {
    /// Starts the tests of a stub or a routine. If its sites have a receiver, what follows has an untagged
    /// object, and the result is where other values go if they can hit.
    pub(super) fn begin(&mut self) -> Option<Label> {
        let immediates = self.form.admits_immediates(self.layout).then(|| self.asm.label());
        self.find_object(immediates.unwrap_or(self.miss));
        immediates
    }

    /// Goes to `otherwise` unless the site's operands are those of `record` or, without one, those
    /// that are patched in. A receiver is an object, and has been untagged.
    pub(super) fn admit(&mut self, record: Option<&Record>, otherwise: Label) {
        let form = self.form;
        match form.kind.guard() {
            Guard::Map => {
                self.guard(record, self.s1);
                self.branch(Code::Jne_rel32_64, otherwise);
            }
            Guard::Word => self.require(form.receiver, Operand::Map, record, otherwise),
            Guard::Pair => {
                self.require(form.receiver, Operand::Map, record, otherwise);
                self.require(form.key, Operand::Second, record, otherwise);
            }
            Guard::None => {}
        }
    }

    /// At a keyed site, goes to `otherwise` unless the key is the name of a case with this `op`.
    pub(super) fn require_name(&mut self, op: Op, record: Option<&Record>, otherwise: Label) {
        if self.form.kind.is_keyed() && !op.is_indexed() {
            self.require(self.form.key, Operand::Name, record, otherwise);
        }
    }

    /// ```text
    ///     mov  s1, <is>
    ///     cmp  word, s1
    ///     jne  otherwise
    /// ```
    fn require(&mut self, word: Register, is: Operand, record: Option<&Record>, otherwise: Label) {
        if let Some(record) = record {
            self.compare_register(word, is.of(record), self.s1);
        } else {
            self.patchable::<Imm64>(x86!(Mov_r64_imm64, self.s1, 0u64), is);
            self.asm.emit(x86!(Cmp_rm64_r64, word, self.s1));
        }
        self.branch(Code::Jne_rel32_64, otherwise);
    }

    /// Sets ZF if the receiver has the map of `record` or, without one, a map that is patched in.
    ///
    /// ```text
    ///     32-bit map:                    64-bit map:
    ///     cmp  dword [obj + MAP], <map>  mov  spare, <map>
    ///                                    cmp  [obj + MAP], spare
    /// ```
    pub(super) fn guard(&mut self, record: Option<&Record>, spare: Register) {
        let (word, map) = (self.map_word(), record.map_or(self.layout.map.none, |it| it.map).0);
        let narrow = x86!(Cmp_rm32_imm32, word, map as u32);
        match (self.layout.map.width, record) {
            (width, Some(_)) => self.compare_memory((word, width), map, spare),
            (Width::Bits32, None) => self.patchable::<Imm32>(narrow, Operand::Map),
            (Width::Bits64, None) => {
                self.patchable::<Imm64>(x86!(Mov_r64_imm64, spare, map), Operand::Map);
                self.asm.emit(x86!(Cmp_rm64_r64, word, spare));
            }
        }
    }

    /// Goes to `otherwise` unless the receiver is of the layout's `position`th immediates. Objects
    /// and earlier immediates come first, and are ruled out only if they overlap these.
    pub(super) fn test_immediate(&mut self, position: usize, otherwise: Label) {
        let (tag, immediates) = (self.layout.tag, self.layout.immediates());
        let values = immediates[position].0;
        self.unless(values, otherwise);
        let is_null = tag.nonzero && values == Pattern::Range { first: 0, last: 0 };
        if values.overlaps(tag.pattern()) && !is_null {
            let (null, receiver) = (self.asm.label(), self.form.receiver);
            if tag.nonzero {
                self.asm.emit(x86!(Test_rm64_r64, receiver, receiver));
                self.branch(Code::Je_rel32_64, null);
            }
            self.branch_if(tag.pattern(), otherwise);
            self.asm.bind(null);
        }
        for &(earlier, _) in immediates[..position].iter().filter(|it| it.0.overlaps(values)) {
            self.branch_if(earlier, otherwise);
        }
    }

    fn branch_if(&mut self, values: Pattern, to: Label) {
        let matches = self.test(values).map_or(Code::Jmp_rel32_64, |[matches, _]| matches);
        self.branch(matches, to);
    }

    /// Goes to `otherwise` unless the receiver is one of `values`.
    pub(super) fn unless(&mut self, values: Pattern, otherwise: Label) {
        if let Some([_, differs]) = self.test(values) {
            self.branch(differs, otherwise);
        }
    }

    /// Gives the branches that are taken if the receiver is one of `values` and if it is not, unless
    /// every value is.
    ///
    /// ```text
    ///     a range of high bits:    any other range:
    ///     mov  s1, receiver        mov  s1, <-first>
    ///     shr  s1, <low bits>      add  s1, receiver
    ///     sub  s1, <first>
    ///                 cmp  s1, <last - first>
    /// ```
    fn test(&mut self, values: Pattern) -> Option<[Code; 2]> {
        let (receiver, s0, s1) = (self.form.receiver, self.s0, self.s1);
        let (first, last) = match values {
            Pattern::LowBits { mask: 0, .. } | Pattern::Range { first: 0, last: u64::MAX } => {
                return None;
            }
            Pattern::LowBits { mask, tag } => {
                let is_one_bit = mask == tag && mask.is_power_of_two();
                self.test_low_bits(receiver, mask, if is_one_bit { 0 } else { tag });
                return Some(if is_one_bit { NOT_EQUAL } else { EQUAL });
            }
            Pattern::Range { first, last } => (first, last),
        };
        let shift = first.trailing_zeros().min(last.trailing_ones());
        let (register, bound, branches) = match (first, last) {
            _ if first == last => (receiver, first, EQUAL),
            (0, _) => (receiver, last, NOT_ABOVE),
            (_, u64::MAX) => (receiver, first, NOT_BELOW),
            _ if shift >= 32 => {
                self.asm.emit(x86!(Mov_r64_rm64, s1, receiver));
                self.asm.emit(x86!(Shr_rm64_imm8, s1, shift));
                let [first, span] = [first, last - first].map(|it| (it >> shift) as u32);
                if span > 0 {
                    self.asm.emit(x86!(Sub_rm32_imm32, low32(s1), first));
                }
                let (bound, branches) = if span > 0 { (span, NOT_ABOVE) } else { (first, EQUAL) };
                self.asm.emit(x86!(Cmp_rm32_imm32, low32(s1), bound));
                return Some(branches);
            }
            _ => {
                self.constant(s1, first.wrapping_neg());
                self.asm.emit(x86!(Add_r64_rm64, s1, receiver));
                (s1, last - first, NOT_ABOVE)
            }
        };
        self.compare_register(register, bound, s0);
        Some(branches)
    }

    /// Untags the receiver, if the site has one. With a tag test, a value that is no object goes to
    /// `otherwise`.
    ///
    /// ```text
    ///     low bits:                NaN box:
    ///     test receiver, <mask>    <untag>
    ///     jnz  otherwise           mov  s1, obj
    ///                              shr  s1, <64 - count>
    ///                              jnz  otherwise
    /// ```
    pub(super) fn find_object(&mut self, otherwise: Label) {
        if self.form.kind.guard() != Guard::Map || !self.form.tests_tag {
            return self.untag();
        }
        let receiver: Register = self.form.receiver;
        match self.layout.tag.test {
            TagTest::LowBits { .. } => self.unless(self.layout.tag.pattern(), otherwise),
            TagTest::HighBits { count, .. } => {
                self.untag();
                let (s1, object) = (self.s1, self.object().register);
                self.asm.emit(x86!(Mov_r64_rm64, s1, object));
                self.asm.emit(x86!(Shr_rm64_imm8, s1, 64 - u32::from(count)));
                self.branch(Code::Jne_rel32_64, otherwise);
            }
        }
        if self.layout.tag.nonzero {
            self.asm.emit(x86!(Test_rm64_r64, receiver, receiver));
            self.branch(Code::Je_rel32_64, otherwise);
        }
    }

    /// Sets ZF if `register & mask == tag`. May change `s1`.
    fn test_low_bits(&mut self, mut register: Register, mask: u8, tag: u8) {
        if tag != 0 {
            let untagged: MemoryOperand = at(register, -i64::from(tag));
            self.asm.emit(x86!(Lea_r32_m, low32(self.s1), untagged));
            register = self.s1;
        }
        self.asm.emit(x86!(Test_rm8_imm8, low8(register), u32::from(mask)));
    }

    /// Puts the key's index, under 2³¹, in `s1`; or goes to `otherwise`.
    ///
    /// ```text
    ///     low bits:                NaN box:
    ///     test key, <mask>         mov  s1, <tag>
    ///     jnz  otherwise           xor  s1, key
    ///     mov  s1, key
    ///     sar  s1, <shift>
    ///                 cmp  s1, 0x7fffffff
    ///                 ja   otherwise
    /// ```
    pub(super) fn decode_index(&mut self, IndexKey(test): IndexKey, otherwise: Label) {
        let (key, s1) = (self.form.key, self.s1);
        match test {
            IndexTest::LowBits { mask, tag, shift } => {
                self.test_low_bits(key, mask, tag);
                self.branch(Code::Jne_rel32_64, otherwise);
                self.asm.emit(x86!(Mov_r64_rm64, s1, key));
                self.asm.emit(x86!(Sar_rm64_imm8, s1, u32::from(shift)));
            }
            IndexTest::HighHalf { tag } => {
                self.constant(s1, u64::from(tag) << 32);
                self.asm.emit(x86!(Xor_r64_rm64, s1, key));
            }
        }
        self.asm.emit(x86!(Cmp_rm64_imm32, s1, i32::MAX));
        self.branch(Code::Ja_rel32_64, otherwise);
    }
}
