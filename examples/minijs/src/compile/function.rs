//! Where a function keeps its variables, and how it is entered.

use anyhow::Result;
use dynasmrt::{DynasmApi, DynasmLabelApi};
use rustc_hash::FxHashMap;

use super::{Compiler, FRAME, FRAME_LIMIT, Operand, RAX, RCX};
use crate::runtime::helpers;
use crate::runtime::value::{
    FIRST_SLOT, Header, PROTOTYPE, SCOPE, TEMPLATE, TEMPLATE_PROTOTYPE, Type, bytes,
};
use crate::runtime::vm::{ARGUMENTS, CALLEE, FunctionInfo, Static, THIS, Vm};
use crate::syntax::ast;

/// A scope is a block of its parent, and then the variables that closures share.
const PARENT: usize = 1;
const FIRST_CAPTURED: usize = 2;
/// Room for fields that a constructor does not assign itself.
const SPARE_SLOTS: usize = 2;
const SPARE_SLOTS_IF_SHARED: usize = 6;
const MAX_SLOTS: usize = 64;
/// With fewer, a copy for each map saves less than the call's varying target can cost.
const THIS_USES_TO_COPY: usize = 4;

/// A function's variables. The script's own are globals, and are not here.
#[derive(Default)]
pub struct Scope<'a> {
    function: Option<&'a ast::Function>,
    parent: Option<&'a Scope<'a>>,
    slots: FxHashMap<&'a str, usize>,
    captured: FxHashMap<&'a str, usize>,
    /// The slot that holds its block, if it has captured variables.
    block: Option<usize>,
    pub frame_slots: usize,
    pub strict: bool,
}

impl<'a> Scope<'a> {
    fn new(function: &'a ast::Function, parent: Option<&'a Scope<'a>>) -> Self {
        let mut next: usize = ARGUMENTS + function.parameters.len();
        let mut scope =
            Self { function: Some(function), parent, strict: function.strict, ..Self::default() };
        if parent.is_some() {
            scope.slots.extend(function.parameters.iter().map(String::as_str).zip(ARGUMENTS..));
            let captured = function.variables.intersection(&function.captured);
            scope.captured.extend(captured.map(String::as_str).zip(FIRST_CAPTURED..));
            for name in &function.variables {
                scope.slots.entry(name).or_insert_with(|| {
                    next += 1;
                    next - 1
                });
            }
        }
        scope.block = (!scope.captured.is_empty()).then_some(next);
        scope.frame_slots = next + usize::from(scope.block.is_some());
        scope
    }

    /// This function and those around it, ending with the script.
    fn functions(&self) -> impl Iterator<Item = &ast::Function> {
        std::iter::successors(Some(self), |scope| scope.parent).filter_map(|scope| scope.function)
    }

    /// The function, or the script, that declares the variable.
    pub(super) fn owner(&self, name: &str) -> Option<&ast::Function> {
        self.functions().find(|function| function.variables.contains(name))
    }

    /// Whether nothing but declarations stores to any variable of this name.
    pub(super) fn is_fixed(&self, name: &str) -> bool {
        self.functions().last().is_some_and(|script| !script.assigned.contains(name))
    }

    /// Whether a property of this name is likely to be the receiver's own.
    pub(super) fn is_own_name(&self, name: &str) -> bool {
        name == "prototype"
            || self.functions().last().is_some_and(|script| script.own_names.contains(name))
    }

    /// Where the variable is, unless it is a global.
    pub(super) fn resolve(&self, name: &str) -> Option<Operand> {
        let scopes = std::iter::successors(Some(self), |scope| scope.parent);
        let mut blocks = scopes.filter(|scope| scope.block.is_some()).enumerate();
        match self.slots.get(name) {
            Some(&slot) if !self.captured.contains_key(name) => Some(Operand::Slot(slot)),
            _ => blocks.find_map(|(hops, scope)| {
                Some(Operand::Captured { hops, word: *scope.captured.get(name)? })
            }),
        }
    }
}

/// ```text
/// construct:  allocate `this`
/// entry:      fill in missing arguments, and a missing `this`
/// unchecked:  check the stack, and set up the variables
///             the body
///             slow paths
/// ```
pub fn compile(vm: &Vm, function: &ast::Function, parent: Option<&Scope>) -> Result<usize> {
    let scope = Scope::new(function, parent);
    let name = if function.name.is_empty() { "(anonymous)" } else { &function.name };
    let mut compiler = Compiler::new(vm, &scope, name, function.span.start);

    let spare = if function.shares_this { SPARE_SLOTS_IF_SHARED } else { SPARE_SLOTS };
    let capacity = (function.fields.len() + spare).min(MAX_SLOTS);
    compiler.allocate_this(FIRST_SLOT + capacity);
    let entry = compiler.code.offset().0 as u64;
    let (arity, checks_this) =
        (function.parameters.len(), function.this_uses > 0 && !function.strict);
    compiler.fill_in(arity, checks_this);
    let unchecked = compiler.code.offset().0 as u64;
    compiler.prologue(function);
    function.body.iter().for_each(|statement| compiler.statement(statement));
    emit!(compiler; mov rax, r14; pop rbp; ret);

    let keeps_original = compiler.patches() && function.this_uses >= THIS_USES_TO_COPY;
    let (address, original) = compiler.finish(keeps_original)?;
    Ok(vm.add_function(FunctionInfo {
        name: function.name.clone(),
        span: function.span.clone(),
        strict: function.strict,
        capacity: capacity as u16,
        entry: address + entry,
        construct: address,
        unchecked: Some(address + unchecked),
        arity,
        checks_this,
        original,
        native: None,
    }))
}

impl Compiler<'_> {
    /// The function is in `rax`. This falls through into the prologue.
    fn allocate_this(&mut self, words: usize) {
        let ready = self.label();
        let renew = self.detour(helpers::renew_template as _, 0, ready);
        self.store(Operand::Slot(CALLEE));
        emit!(self
            ; push rbp
            ; mov rbp, rsp
            ; mov rcx, [rax + bytes(PROTOTYPE)]
            ; cmp rcx, [rax + bytes(TEMPLATE_PROTOTYPE)]
            ; jne =>renew
            ; =>ready
        );
        self.allocate(words);
        self.load(RCX, Operand::Slot(CALLEE));
        emit!(self; mov rcx, [rcx + bytes(TEMPLATE)]);
        self.copy_template(words);
        self.store(Operand::Slot(THIS));
        self.load(RAX, Operand::Slot(CALLEE));
        emit!(self; pop rbp);
    }

    /// Keeps `rax` and `rsi`.
    fn fill_in(&mut self, arity: usize, checks_this: bool) {
        if arity > 0 {
            let done = self.label();
            let pad = self.defer(move |c| {
                emit!(c
                    ; mov edx, esi
                    ; next:
                    ; mov [rbx + rdx * 8 + bytes(ARGUMENTS)], r14
                    ; inc edx
                    ; cmp edx, arity as i32
                    ; jb <next
                    ; jmp =>done
                );
            });
            emit!(self; cmp esi, arity as i32; jb =>pad; =>done);
        }
        if checks_this {
            let done = self.label();
            let primitive = self.defer(move |c| {
                emit!(c; mov rcx, [rbx + bytes(THIS)]; and rcx, -2; cmp rcx, r14; jne =>done);
                c.load(RCX, Operand::Static(Static::Global as usize));
                emit!(c; mov [rbx + bytes(THIS)], rcx; jmp =>done);
            });
            emit!(self; cmp [BYTE rbx + bytes(THIS) as i8], r14; jae =>primitive; =>done);
        }
    }

    fn prologue(&mut self, function: &ast::Function) {
        let (scope, arity) = (self.scope, function.parameters.len());
        let reserved = self.label();
        // This is no `detour`, so that an overflow is placed at the call.
        let reserve = self.defer(move |c| {
            emit!(c; push rsi; push rsi);
            c.call_rust(helpers::reserve_frame as _);
            emit!(c; pop rsi; pop rsi; jmp =>reserved);
        });
        self.store(Operand::Slot(CALLEE));
        emit!(self; push rbp; mov rbp, rsp);
        self.sites.set_entry(self.code.offset().0);
        emit!(self
            ; mov [r13 + FRAME], rbx
            ; cmp rbx, [r13 + FRAME_LIMIT]
            ; ja =>reserve
            ; =>reserved
        );
        // Variables overwrite any extra arguments, so these are copied first.
        if function.uses_arguments {
            emit!(self; mov edx, esi; mov rsi, rbx);
            self.call_rust(helpers::new_arguments as _);
        }
        (ARGUMENTS + arity..scope.frame_slots)
            .for_each(|slot| emit!(self; mov [rbx + bytes(slot)], r14));
        if function.uses_arguments {
            self.store(Operand::Slot(scope.slots["arguments"]));
            self.helper(helpers::safepoint as _, 0);
        }
        if let Some(name) = &function.own_name {
            self.load(RAX, Operand::Slot(CALLEE));
            self.store(Operand::Slot(scope.slots[name.as_str()]));
        }
        if let Some(block) = scope.block {
            let words = FIRST_CAPTURED + scope.captured.len();
            let header = Header { map: words as u32 - 1, ty: Type::Block, words: 0 };
            self.allocate(words);
            emit!(self
                ; mov rcx, QWORD header.to_bits() as i64
                ; mov [rax], rcx
                ; mov rcx, [rbx + bytes(CALLEE)]
                ; mov rcx, [rcx + bytes(SCOPE)]
                ; mov [rax + bytes(PARENT)], rcx
            );
            for (name, &word) in &scope.captured {
                self.load(RCX, Operand::Slot(scope.slots[name]));
                emit!(self; mov [rax + bytes(word)], rcx);
            }
            self.store(Operand::Slot(block));
        }
    }

    /// Loads the innermost scope block, or one of its ancestors.
    pub(super) fn load_scope(&mut self, register: u8, hops: usize) {
        self.load(register, Operand::Slot(self.scope.block.unwrap_or(CALLEE)));
        if self.scope.block.is_none() {
            emit!(self; mov Rq(register), [Rq(register) + bytes(SCOPE)]);
        }
        (0..hops).for_each(|_| emit!(self; mov Rq(register), [Rq(register) + bytes(PARENT)]));
    }

    pub(super) fn closure(&mut self, function: &ast::Function) {
        match compile(self.vm, function, Some(self.scope)) {
            Ok(number) => {
                self.load_scope(RAX, 0);
                self.helper(helpers::new_closure as _, number as u64);
            }
            Err(error) => self.fail(error),
        }
    }
}
