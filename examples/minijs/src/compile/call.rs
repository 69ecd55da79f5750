//! Calls, and the stubs between JavaScript and Rust.
//!
//! The caller lays out the callee's frame in its own temporaries, moves `rbx` up to it, and calls
//! with the function in `rax` and the number of arguments in `esi`.

use anyhow::Result;
use dynasmrt::{DynasmApi, DynasmLabelApi};

use super::function::Scope;
use super::{Compiler, Operand, RAX, RCX, TYPE};
use crate::runtime::builtins::Entries;
use crate::runtime::helpers;
use crate::runtime::value::{CONSTRUCT, ENTRY, Type, Value, bytes};
use crate::runtime::vm::{ARGUMENTS, CALLEE, THIS, Vm};
use crate::syntax::ast::{Expression, Node};

impl Compiler<'_> {
    pub(super) fn call(&mut self, callee: &Expression, arguments: &[Expression]) {
        let frame = self.take_slots(ARGUMENTS);
        let this = Operand::Slot(frame + THIS);
        match &callee.node {
            Node::Member(object, name) => {
                self.expression(object);
                self.store(this);
                self.at = callee.at;
                self.load_site(Some(name));
            }
            Node::Index(object, key) => {
                self.expression(object);
                self.store(this);
                self.operands_after(this, key);
                self.at = callee.at;
                self.load_site(None);
            }
            _ => {
                self.constant(Value::UNDEFINED);
                self.store(this);
                self.expression(callee);
            }
        }
        self.invoke(frame, callee, arguments, ENTRY);
    }

    pub(super) fn construct(&mut self, callee: &Expression, arguments: &[Expression]) {
        let frame = self.take_slots(ARGUMENTS);
        self.expression(callee);
        self.invoke(frame, callee, arguments, CONSTRUCT);
        let done = self.label();
        let returned_pointer = self.defer(move |c| {
            emit!(c; cmp BYTE [rax + TYPE], Type::Object as i8; jae =>done);
            c.load(RAX, Operand::Slot(frame + THIS));
            c.jump(done);
        });
        emit!(self; cmp rax, r14; jb =>returned_pointer);
        self.load(RAX, Operand::Slot(frame + THIS));
        self.bind(done);
    }

    /// Calls the function in `rax`, through its word `entry`.
    fn invoke(
        &mut self,
        frame: usize,
        callee: &Expression,
        arguments: &[Expression],
        entry: usize,
    ) {
        self.store(Operand::Slot(frame + CALLEE));
        for argument in arguments {
            self.expression(argument);
            self.spill();
        }
        if !arguments.is_empty() {
            self.load(RAX, Operand::Slot(frame + CALLEE));
        }
        let name = match &callee.node {
            Node::Variable(name) | Node::Member(_, name) => self.vm.name(name),
            _ => Value::UNDEFINED,
        };
        self.at = callee.at;
        let fail = self.defer(move |c| c.helper(helpers::not_callable as _, name.0));
        self.note_position();
        self.jump_unless(Type::Function, fail);
        emit!(self
            ; mov esi, arguments.len() as i32
            ; add rbx, bytes(frame)
            ; call QWORD [rax + bytes(entry)]
            ; sub rbx, bytes(frame)
        );
    }
}

/// Installs the stubs through which generated code calls Rust.
pub fn stubs(vm: &Vm) -> Result<Entries> {
    let scope = Scope::default();
    let stub = |name: &str, body: fn(&mut Compiler)| {
        let mut c = Compiler::new(vm, &scope, name, 0);
        emit!(c; push rbp; mov rbp, rsp);
        body(&mut c);
        emit!(c; pop rbp; ret);
        c.finish()
    };
    Ok(Entries {
        native: stub("(built-in)", |c| {
            emit!(c; mov edx, esi; mov rsi, rbx);
            c.call_rust(helpers::call_native as _);
        })?,
        call: stub("Function.prototype.call", function_call)?,
        no_construct: stub("(not a constructor)", |c| {
            emit!(c; mov rsi, rax);
            c.call_rust(helpers::not_constructor as _);
        })?,
    })
}

/// The frame of `f.call(this, ...)`, less its first slot, is the frame that `f` needs.
fn function_call(c: &mut Compiler) {
    let fail = c.defer(|c| {
        c.load(RCX, Operand::Constant(Value::UNDEFINED));
        emit!(c; mov rsi, rax);
        c.call_rust(helpers::not_callable as _);
    });
    emit!(c
        ; sub esi, 1
        ; jae >has_this
        ; mov [rbx + bytes(ARGUMENTS)], r14
        ; xor esi, esi
        ; has_this:
        ; mov rax, [rbx + bytes(THIS)]
    );
    c.jump_unless(Type::Function, fail);
    emit!(c; add rbx, 8; call QWORD [rax + bytes(ENTRY)]; sub rbx, 8);
}
