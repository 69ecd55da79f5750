//! The compiler's side of icpatch: the code of an access in each mode, call sites, and installing
//! a function. `cell.rs` has the code that tests a cell.
//!
//! ```text
//! load          rax = rax.name          store          rcx.name = rax
//! keyed load    rax = rax[rcx]          keyed store    rcx[rdx] = rax
//! ```

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result};
use dynasmrt::{DynasmApi, DynasmLabelApi};
use icpatch::{CellSite, Form, Frame, Kind, Name, Position, Register, Room, Source};

use super::{Compiler, Operand, RAX, RCX, STATICS};
use crate::runtime::calls::{Original, Signature, WATCHED, global_changed};
use crate::runtime::helpers;
use crate::runtime::ic::{Mode, record_type};
use crate::runtime::value::bytes;
use crate::runtime::vm::{Static, Vm};
use crate::syntax::Offset;

/// The sites of one function.
pub struct Sites {
    source: Source,
    sites: icpatch::Sites,
}

impl Sites {
    pub fn new(vm: &Vm, function: &str, at: Offset) -> Self {
        let source = Source::new(function).at(vm.source.name.as_str(), position(vm, at));
        // Calls move `rbx`, but nothing catches a panic before `enter`, whose rules restore it.
        let sites = icpatch::Sites::new(&source).frame(Frame::Pointer);
        Self { source, sites }
    }

    /// For a stub that pushes nothing.
    pub fn without_frame(self) -> Self {
        Self { sites: self.sites.frame(Frame::Leaf), ..self }
    }

    /// Where gdb is to stop: every call passes `offset`, with its frame set up.
    pub fn set_entry(&mut self, offset: usize) {
        self.sites.set_entry(offset);
    }

    /// Copies the function into executable memory, and returns its address.
    pub fn install(
        self,
        vm: &Vm,
        code: Vec<u8>,
        keeps_original: bool,
    ) -> Result<(u64, Option<Original>)> {
        let original = keeps_original.then(|| Original {
            code: code.clone(),
            sites: self.sites.clone(),
            is_taken: Cell::new(false),
        });
        let function = vm.caches().cache.install(code, self.sites);
        Ok((function.context("cannot install the code")?.address() as u64, original))
    }
}

pub(super) fn receiver(kind: Kind) -> u8 {
    if kind.is_store() { RCX } else { RAX }
}

fn form(kind: Kind) -> Form {
    let form = match kind {
        Kind::Load => Form::load(Register::RAX, Register::RAX),
        Kind::Store => Form::store(Register::RCX, Register::RAX),
        Kind::KeyedLoad => Form::keyed_load(Register::RAX, Register::RCX, Register::RAX),
        _ => Form::keyed_store(Register::RCX, Register::RDX, Register::RAX),
    };
    // An access may be a call of the runtime, so the compiler keeps nothing in these across one.
    use Register::{R8, R9, RCX, RDI, RDX, RSI};
    form.without_tag_test().calls_accessors().clobbers([RCX, RDX, RSI, RDI, R8, R9])
}

fn position(vm: &Vm, at: Offset) -> Position {
    let (line, column) = vm.source.line_and_column(at);
    Position::new(line, column)
}

impl Compiler<'_> {
    /// With no name, the site is keyed. Room costs padding, so a likely field gets none to spare.
    pub(super) fn load_site(&mut self, name: Option<&str>) {
        match name {
            None => self.access(Kind::KeyedLoad, None, &[Room::Element]),
            Some("length") => self.access(Kind::Load, name, &[Room::Narrow]),
            Some(own) if self.scope.is_own_name(own) => self.access(Kind::Load, name, &[]),
            Some(_) => self.access(Kind::Load, name, &[Room::Any]),
        }
    }

    /// Loads a method. A built-in such as `Object` may be a function, whose properties are spilt.
    pub(super) fn method_load_site(&mut self, name: &str, of_built_in: bool) {
        let rooms: &[Room] = if of_built_in { &[Room::OutOfLine] } else { &[Room::Constant] };
        self.access(Kind::Load, Some(name), rooms);
    }

    pub(super) fn store_site(&mut self, name: Option<&str>) {
        match name {
            None => self.access(Kind::KeyedStore, None, &[Room::Append]),
            Some(_) => self.access(Kind::Store, name, &[Room::Transition]),
        }
    }

    fn access(&mut self, kind: Kind, text: Option<&str>, rooms: &[Room]) {
        let text = text.unwrap_or("[]");
        self.probe(kind, text);
        let name = Name(self.vm.name(text).0);
        if self.vm.caches().mode == Mode::Off {
            return self.full_lookup(kind, name);
        }
        // With `r14` at hand, our tag test is shorter than the one that the library would emit.
        let (done, no_map) = (self.label(), self.label());
        emit!(self; cmp Rq(receiver(kind)), r14; jae =>no_map);
        let mut site = None;
        if self.patches() {
            site = self.site(rooms.iter().copied().fold(form(kind), Form::room_for), name);
        } else {
            let site = CellSite::new(name, &self.sites.source, position(self.vm, self.at));
            self.cell(kind, site, rooms);
        }
        self.defer(move |c| {
            c.bind(no_map);
            c.fallback_of(site);
            c.full_lookup(kind, name);
            c.jump(done);
        });
        self.bind(done);
    }

    /// The library's bytes go straight into our buffer. They also change `r10` and `r11`.
    fn site(&mut self, form: Form, name: Name) -> Option<usize> {
        let template = self.vm.caches().cache.template(form.clobbers_vectors());
        let template = template.map_err(|error| self.fail(error.into())).ok()?;
        let (offset, position) = (self.code.offset().0, position(self.vm, self.at));
        Some(self.sites.sites.emit_into(offset, &mut self.code, &template, name, position))
    }

    /// What follows does the site's access with no cache.
    fn fallback_of(&mut self, site: Option<usize>) {
        site.inspect(|&site| self.sites.sites.set_fallback(site, self.code.offset().0));
    }

    /// Only patched code has call sites and sites for globals.
    pub(super) fn patches(&self) -> bool {
        self.vm.caches().mode == Mode::Patch
    }

    /// Calls a method of `rax`, with the target's word in `rax`.
    ///
    /// ```text
    ///     cmp  rax, r14
    ///     jae  <by name>
    ///     cmp  dword [rax], <map>      ; the site
    ///     jne  <miss, or a stub>
    ///     mov  rax, <function>
    ///     call <its code>
    /// ```
    pub(super) fn method_site(&mut self, signature: Signature) {
        let form = Form::call(Register::RAX).callee(Register::RAX);
        let (done, by_name) = (self.label(), self.vm.stubs.get().by_name);
        let look_up = move |c: &mut Self| {
            c.load(RAX, Operand::Constant(signature.name));
            emit!(c; mov rcx, QWORD by_name as i64);
        };
        // Where a number is likely, the library's own tag test lets it hit.
        let form = if self.vm.has(self.vm.get_static(Static::NumberPrototype), signature.name) {
            form.room_for(Room::Immediate)
        } else {
            let no_map = self.defer(move |c| {
                look_up(c);
                emit!(c; call rcx; jmp =>done);
            });
            emit!(self; cmp rax, r14; jae =>no_map);
            form.without_tag_test()
        };
        let site = self.site(form, signature.into());
        self.defer(move |c| {
            c.fallback_of(site);
            look_up(c);
            emit!(c; jmp rcx);
        });
        self.bind(done);
    }

    /// Calls the code whose address is in `rcx`.
    pub(super) fn code_site(&mut self, signature: Signature) {
        self.site(Form::word_call(Register::RCX), signature.into());
    }

    /// Loads a global that never changes.
    pub(super) fn global_site(&mut self, name: &str) {
        self.site(Form::global(Register::RAX), Name(self.vm.name(name).0));
    }

    /// Calls a global, with the target's word in `rax`.
    ///
    /// ```text
    ///     mov  rax, <function>
    ///     call <its code>
    /// ```
    pub(super) fn global_call_site(&mut self, signature: Signature) {
        self.site(Form::global_call().callee(Register::RAX), signature.into());
    }

    /// Follows each store to a global that may have such a site.
    pub(super) fn report_store(&mut self, index: usize) {
        let done = self.label();
        let report = self.detour(global_changed as _, index as u64, done);
        emit!(self
            ; cmp BYTE [r13 + STATICS + bytes(index + 1)], WATCHED.0 as i8
            ; je =>report
            ; =>done
        );
    }

    fn full_lookup(&mut self, kind: Kind, Name(name): Name) {
        match kind {
            Kind::Load => self.helper(helpers::load as _, name),
            Kind::Store => self.helper(helpers::store as _, name),
            Kind::KeyedLoad => self.helper(helpers::keyed_load as _, 0),
            _ => {
                self.note_position();
                self.call_with_operands(helpers::keyed_store as _);
            }
        }
    }

    /// Calls `function` with the machine, `rax`, `rcx`, `rdx`, `r8` and `r9`.
    pub(super) fn call_with_operands(&mut self, function: *const ()) {
        emit!(self; mov rsi, rax; mov rdi, rcx; mov rcx, rdx; mov rdx, rdi);
        self.call_rust(function);
    }

    pub(super) fn probe_method(&mut self, name: &str) {
        self.probe(Kind::Call, name);
    }

    /// Counts the receiver's type, under `--type-profile`.
    fn probe(&mut self, kind: Kind, name: &str) {
        let Some(profile) = &self.vm.caches().profile else { return };
        let probe = profile.probe(format!("{} {name}", kind.as_str()), position(self.vm, self.at));
        emit!(self
            ; push rax; push rcx; push rdx; push rdx
            ; mov rsi, Rq(receiver(kind))
            ; mov rdx, QWORD Arc::as_ptr(&probe) as i64
        );
        self.call_rust(record_type as _);
        emit!(self; pop rdx; pop rdx; pop rcx; pop rax);
    }
}
