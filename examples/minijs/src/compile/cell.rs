//! An access under `--ic data`: the code tests a cell's own case, and calls Rust for the rest.
//!
//! The operands are in the registers that `site.rs` lists. Throughout, `r10` is the cell.

use dynasmrt::{DynasmApi, DynasmLabelApi};
use icpatch::{CellSite, InlineCell, Kind, Room};

use super::site::receiver;
use super::{Compiler, Label, Operand, RCX, RDX};
use crate::runtime::ic::NO_MAP;
use crate::runtime::value::{ARRAY_LENGTH, ELEMENTS, Value, bytes};
use crate::runtime::vm::Vm;

impl Compiler<'_> {
    /// Tests the likelier of the cell's two guards in line, and the other in a slow path.
    ///
    /// ```text
    ///     mov  r10, <cell>
    ///     mov  r11d, [receiver]
    ///     xor  r11d, NO_MAP                ; what a guard holds for this map
    ///     <the likelier case>
    /// done:
    ///
    /// second:
    ///     <the other case>
    ///     jmp  done
    /// in_rust:
    ///     call <Cache::at>
    ///     jmp  done
    /// ```
    pub(super) fn cell(&mut self, kind: Kind, site: CellSite, rooms: &[Room]) {
        let is_method: bool = rooms.contains(&Room::Constant);
        let cell: *const InlineCell = self.vm.caches().new_cell();
        // The cache asks for this at the cell's first two runs. Code is never freed, so neither is this.
        let site: *const CellSite = Box::leak(Box::new(site));
        let done = self.label();
        let in_rust = self.defer(move |c| {
            emit!(c; mov r8, r10; mov r9, QWORD site as i64);
            c.call_with_operands(match kind {
                Kind::Load if is_method => load_method as _,
                Kind::Load => load as _,
                Kind::Store => store as _,
                Kind::KeyedLoad => keyed_load as _,
                _ => keyed_store as _,
            });
            c.jump(done);
        });
        emit!(self
            ; mov r10, QWORD cell as i64
            ; mov r11d, [Rq(receiver(kind))]
            ; xor r11d, BYTE NO_MAP as i8
        );
        if kind.is_keyed() {
            self.element_case(kind, in_rust);
        } else {
            let [likelier, other] = match rooms {
                [Room::Constant] => [Self::word_case, Self::field_case],
                [Room::Narrow] => [Self::length_case, Self::field_case],
                _ => [Self::field_case, Self::word_case],
            };
            let second = self.defer(move |c| {
                other(c, kind, in_rust);
                c.jump(done);
            });
            likelier(self, kind, second);
        }
        self.bind(done);
    }

    /// An own field in the object.
    fn field_case(&mut self, kind: Kind, otherwise: Label) {
        emit!(self
            ; cmp r11, [r10 + InlineCell::FIELD_GUARD]
            ; jne =>otherwise
            ; movzx r11d, WORD [r10 + InlineCell::SLOT]
        );
        match kind {
            Kind::Load => emit!(self; mov rax, [rax + r11]),
            _ => emit!(self; mov [rcx + r11], rax),
        }
    }

    /// At a load, a constant, such as a method. At a store, a new field and the new map.
    fn word_case(&mut self, kind: Kind, otherwise: Label) {
        emit!(self
            ; cmp r11, [r10 + InlineCell::OTHER_GUARD]
            ; jne =>otherwise
            // This guard also serves fields in the spill, which are left to Rust.
            ; cmp BYTE [r10 + InlineCell::SORT], 0
            ; jne =>otherwise
        );
        match kind {
            Kind::Load => emit!(self; mov rax, [r10 + InlineCell::WORD]),
            _ => emit!(self
                ; movzx r11d, WORD [r10 + InlineCell::SLOT]
                ; mov [rcx + r11], rax
                ; mov r11d, [r10 + InlineCell::WORD]
                ; mov [rcx], r11d
            ),
        }
    }

    /// An own length. No other case has a tag, which is the number of the length's word.
    fn length_case(&mut self, _: Kind, otherwise: Label) {
        emit!(self
            ; cmp r11, [r10 + InlineCell::OTHER_GUARD]
            ; jne =>otherwise
            ; movzx edx, BYTE [r10 + InlineCell::TAG]
            ; test edx, edx
            ; jz =>otherwise
            ; mov eax, [rax + rdx * 8]
            ; or rax, r15
        );
    }

    /// An element, if the key is an integer within the array's length.
    fn element_case(&mut self, kind: Kind, otherwise: Label) {
        let array = receiver(kind);
        let key = if kind.is_store() { RDX } else { RCX };
        // A store's case is always `Action::Append`, which has the second guard. Rust does the appending.
        let guard = if kind.is_store() { InlineCell::OTHER_GUARD } else { InlineCell::FIELD_GUARD };
        emit!(self
            ; cmp r11, [r10 + guard]
            ; jne =>otherwise
            ; cmp Rq(key), r15
            ; jb =>otherwise
            ; cmp Rd(key), [Rq(array) + bytes(ARRAY_LENGTH)]
            ; jae =>otherwise
            ; mov r11, [Rq(array) + bytes(ELEMENTS)]
            ; mov r10d, Rd(key)
        );
        if kind.is_store() {
            emit!(self; mov [r11 + r10 * 8 + 8], rax);
        } else {
            self.load(RCX, Operand::Constant(Value::HOLE));
            emit!(self; mov rax, [r11 + r10 * 8 + 8]; cmp rax, rcx; cmove rax, r14);
        }
    }
}

/// Defines a function that runs a cell by the method of [`icpatch::At`] that has the same name.
macro_rules! in_rust {
    ($name:ident, |$rax:ident, $rcx:ident, $rdx:ident| $($operand:ident),*) => {
        /// # Safety
        ///
        /// The cell is always run as this kind and with this site, and its operands are values.
        unsafe extern "sysv64" fn $name(
            vm: &Vm,
            $rax: u64,
            $rcx: u64,
            $rdx: u64,
            cell: &InlineCell,
            site: &CellSite,
        ) -> u64 {
            let at = vm.caches().cache.at(cell, || site.clone());
            // SAFETY: the cell is in a table of this cache's, and only one access has its address.
            unsafe { at.$name($($operand),*) }.value()
        }
    };
}

in_rust!(load, |rax, _rcx, _rdx| rax);
in_rust!(load_method, |rax, _rcx, _rdx| rax);
in_rust!(store, |rax, rcx, _rdx| rcx, rax);
in_rust!(keyed_load, |rax, rcx, _rdx| rax, rcx);
in_rust!(keyed_store, |rax, rcx, rdx| rcx, rdx, rax);
