//! Calls, and the stubs between JavaScript and Rust.
//!
//! The caller lays out the callee's frame in its own temporaries, moves `rbx` up to it, and calls
//! with the function in `rax` and the number of arguments in `esi`. The callee puts the function in
//! its frame, since a call site finds it only as it calls.

use anyhow::Result;
use dynasmrt::{DynasmApi, DynasmLabelApi};
use icpatch::Kind;

use super::function::Scope;
use super::site::receiver;
use super::{Compiler, FRAME, FRAME_LIMIT, MAX_FRAME, Operand, RAX, RCX, STATICS, TYPE};
use crate::runtime::builtins::Entries;
use crate::runtime::calls::{Signature, Stubs};
use crate::runtime::helpers;
use crate::runtime::ic::Mode;
use crate::runtime::object::{GETTER, SETTER};
use crate::runtime::value::{ARRAY_LENGTH, CONSTRUCT, ENTRY, SPILL, Type, Value, bytes};
use crate::runtime::vm::{ARGUMENTS, CALLEE, THIS, Vm};
use crate::syntax::ast::{Expression, Node};

impl Compiler<'_> {
    pub(super) fn call(&mut self, callee: &Expression, arguments: &[Expression]) {
        let frame = self.take_slots(ARGUMENTS);
        let this = Operand::Slot(frame + THIS);
        match &callee.node {
            Node::Member(object, name) => {
                let built_in = self.built_in(object);
                self.at = object.at;
                match built_in {
                    Some(global) => self.global_site(global),
                    None => self.expression(object),
                }
                self.store(this);
                self.at = callee.at;
                if self.patches() && arguments.iter().all(|argument| self.is_inert(argument)) {
                    self.probe_method(name);
                    self.arguments(arguments, Some(this));
                    let signature = self.signature(name, arguments, ENTRY);
                    return self.enter(frame, arguments, |c| c.method_site(signature));
                }
                self.method_load_site(name, built_in.is_some());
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
                return self.call_function(frame, callee, arguments, ENTRY);
            }
        }
        self.invoke(frame, callee, arguments, ENTRY);
    }

    pub(super) fn construct(&mut self, callee: &Expression, arguments: &[Expression]) {
        let frame = self.take_slots(ARGUMENTS);
        self.call_function(frame, callee, arguments, CONSTRUCT);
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

    /// A call site finds its method after the arguments have run, and JavaScript does so before.
    /// Nothing can tell if they are constants, or variables that no getter can reach.
    fn is_inert(&self, argument: &Expression) -> bool {
        matches!(self.operand(argument), Some(Operand::Constant(_) | Operand::Slot(_)))
    }

    /// Whether `name` is a global that only statements of the script itself store to. Those never
    /// run among a call's arguments.
    pub(super) fn is_fixed_global(&self, name: &str) -> bool {
        let is_global = matches!(self.variable(name), Operand::Static(_));
        self.patches() && is_global && self.scope.is_fixed(name)
    }

    /// The name of the built-in that `expression` is, if the script leaves it alone.
    fn built_in<'e>(&self, expression: &'e Expression) -> Option<&'e str> {
        let Node::Variable(name) = &expression.node else { return None };
        let is_given = self.scope.owner(name).is_none() && !self.is_undeclared(self.variable(name));
        (is_given && self.is_fixed_global(name)).then_some(name)
    }

    /// Calls what is no property, through its word `entry`.
    fn call_function(
        &mut self,
        frame: usize,
        callee: &Expression,
        arguments: &[Expression],
        entry: usize,
    ) {
        if let Node::Variable(name) = &callee.node
            && self.is_fixed_global(name)
        {
            self.at = callee.at;
            self.expect_defined(name);
            self.arguments(arguments, None);
            let signature = self.signature(name, arguments, entry);
            return self.enter(frame, arguments, |c| c.global_call_site(signature));
        }
        self.expression(callee);
        self.invoke(frame, callee, arguments, entry);
    }

    /// Puts the arguments in their slots, and keeps `rax` if it is `saved`.
    fn arguments(&mut self, arguments: &[Expression], saved: Option<Operand>) {
        for argument in arguments {
            self.expression(argument);
            self.spill();
        }
        if let Some(saved) = saved.filter(|_| !arguments.is_empty()) {
            self.load(RAX, saved);
        }
    }

    /// Also records the name, for a stub that finds no function.
    fn signature(&self, name: &str, arguments: &[Expression], entry: usize) -> Signature {
        let name = self.vm.name(name);
        self.vm.callees.borrow_mut().insert(self.at, name);
        Signature { name, arguments: arguments.len(), constructs: entry == CONSTRUCT }
    }

    /// Calls the function in `rax`, through its word `entry`.
    fn invoke(
        &mut self,
        frame: usize,
        callee: &Expression,
        arguments: &[Expression],
        entry: usize,
    ) {
        if !arguments.is_empty() {
            self.store(Operand::Slot(frame + CALLEE));
        }
        self.arguments(arguments, Some(Operand::Slot(frame + CALLEE)));
        self.at = callee.at;
        let name = match &callee.node {
            Node::Variable(name) | Node::Member(_, name) => self.vm.name(name),
            _ => Value::UNDEFINED,
        };
        let fail = self.defer(move |c| c.helper(helpers::not_callable as _, name.0));
        self.jump_unless(Type::Function, fail);
        let is_declared =
            |name| self.scope.owner(name).is_some_and(|it| it.declarations.contains(name));
        match &callee.node {
            // Its closures come and go, but its code stays.
            Node::Variable(name)
                if self.patches() && is_declared(name) && self.scope.is_fixed(name) =>
            {
                let signature = self.signature(name, arguments, entry);
                emit!(self; mov rcx, [rax + bytes(entry)]);
                self.enter(frame, arguments, |c| c.code_site(signature));
            }
            // Where the code may vary, a site is slower than this.
            _ => self.enter(frame, arguments, |c| emit!(c; call QWORD [rax + bytes(entry)])),
        }
    }

    fn enter(&mut self, frame: usize, arguments: &[Expression], call: impl FnOnce(&mut Self)) {
        self.note_position();
        emit!(self; mov esi, arguments.len() as i32; add rbx, bytes(frame));
        call(self);
        emit!(self; sub rbx, bytes(frame));
    }

    /// Ends a stub that has no frame, by jumping to the word `entry` of the function in `rax`.
    fn jump_to_function(&mut self, entry: usize) {
        let not_callable = helpers::not_callable_here as *const () as i64;
        let fail = self.defer(move |c| {
            emit!(c; mov rdi, r13; mov rsi, rax; mov rax, QWORD not_callable; jmp rax);
        });
        self.jump_unless(Type::Function, fail);
        emit!(self; jmp QWORD [rax + bytes(entry)]);
    }
}

/// Installs the stubs through which generated code calls Rust, and call sites find functions.
pub fn stubs(vm: &Vm) -> Result<Entries> {
    let scope = Scope::default();
    let stub = |name: &str, body: fn(&mut Compiler)| {
        let mut c = Compiler::new(vm, &scope, name, 0);
        emit!(c; push rbp; mov rbp, rsp);
        body(&mut c);
        emit!(c; pop rbp; ret);
        c.finish(false).map(|(address, _)| address)
    };
    let finder = |name: &str, entry: usize, find: fn(&mut Compiler)| {
        let mut c = Compiler::new(vm, &scope, name, 0);
        c.sites = c.sites.without_frame();
        find(&mut c);
        c.jump_to_function(entry);
        c.finish(false).map(|(address, _)| address)
    };
    vm.stubs.set(Stubs {
        call: finder("(call)", ENTRY, load_global)?,
        construct: finder("(new)", CONSTRUCT, load_global)?,
        value: finder("(call a field)", ENTRY, |_| {})?,
        by_name: stub("(call by name)", |c| {
            emit!(c; push rsi; push rsi; mov rsi, [rbx + bytes(THIS)]; mov rcx, rax);
            c.call_rust(helpers::load as _);
            emit!(c; pop rsi; pop rsi; pop rbp);
            c.jump_to_function(ENTRY);
        })?,
        getter: stub("(call a getter)", |c| call_accessor(c, Kind::Load))?,
        setter: stub("(call a setter)", |c| call_accessor(c, Kind::Store))?,
    });
    let native = stub("(built-in)", call_native)?;
    Ok(Entries {
        native,
        call: stub("Function.prototype.call", function_call)?,
        push: match vm.caches().mode {
            Mode::Patch => stub("Array.prototype.push", push)?,
            Mode::Data | Mode::Off => native,
        },
        no_construct: stub("(not a constructor)", |c| {
            emit!(c; mov rsi, rax);
            c.call_rust(helpers::not_constructor as _);
        })?,
    })
}

fn load_global(c: &mut Compiler) {
    emit!(c; mov eax, eax; mov rax, [r13 + rax * 8 + STATICS]);
}

/// Calls one half of a pair of accessors, in a frame past that of any function. `Vm::accessor` explains `r10`.
fn call_accessor(c: &mut Compiler, kind: Kind) {
    let (this, half) = (receiver(kind), if kind.is_store() { SETTER } else { GETTER });
    emit!(c
        ; cmp r10, r14
        ; jb >has_pair
        ; mov rdx, Rq(this)
        ; movsxd r10, r10d
        ; test r10, r10
        ; jns >inside
        ; mov rdx, [rdx + bytes(SPILL)]
        ; neg r10
        ; inside:
        ; mov r10, [rdx + r10 * 8]
        ; has_pair:
        ; mov r10, [r10 + bytes(1 + half)]
        // A getter may be `undefined`, which is then the result.
        ; cmp r10, r14
        ; jne >is_function
        ; mov rax, r14
        ; pop rbp
        ; ret
        ; is_function:
        ; push rbx
        ; push rbx
        ; mov rdx, [r13 + MAX_FRAME]
        ; lea rbx, [rbx + rdx * 8]
        ; mov [rbx + bytes(THIS)], Rq(this)
    );
    if kind.is_store() {
        c.store(Operand::Slot(ARGUMENTS));
    }
    emit!(c
        ; mov esi, i32::from(kind.is_store())
        ; mov rax, r10
        ; call QWORD [rax + bytes(ENTRY)]
        ; pop rbx
        ; pop rbx
    );
}

fn call_native(c: &mut Compiler) {
    c.store(Operand::Slot(CALLEE));
    emit!(c; mov edx, esi; mov rsi, rbx);
    c.call_rust(helpers::call_native as _);
}

/// `array.push(x)` is `array[array.length] = x`, at a site that appends.
fn push(c: &mut Compiler) {
    let done = c.label();
    let other = c.defer(move |c| {
        call_native(c);
        c.jump(done);
    });
    emit!(c
        ; cmp esi, 1
        ; jne =>other
        ; mov rcx, [rbx + bytes(THIS)]
        ; cmp rcx, r14
        ; jae =>other
        ; cmp BYTE [rcx + TYPE], Type::Array as i8
        ; jne =>other
        // A miss may collect, and the collector must then see this frame.
        ; cmp rbx, [r13 + FRAME_LIMIT]
        ; ja =>other
        ; mov [r13 + FRAME], rbx
        ; mov edx, [rcx + bytes(ARRAY_LENGTH)]
        ; or rdx, r15
        ; mov rax, [rbx + bytes(ARGUMENTS)]
    );
    c.store_site(None);
    emit!(c; mov rax, [rbx + bytes(THIS)]; mov eax, [rax + bytes(ARRAY_LENGTH)]; or rax, r15; =>done);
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
