//! Arithmetic, comparisons and branches.
//!
//! The operands are in `rax` and `rcx`, and `right` is the second one if it is a constant. Integers
//! are handled in line, doubles in a slow path, and all else by the runtime.

use dynasmrt::{DynasmApi, DynasmLabelApi};

use super::{Compiler, Label, RAX, RCX, TYPE};
use crate::runtime::helpers;
use crate::runtime::value::{Type, Value};
use crate::syntax::ast::Binary::{self, *};
use crate::syntax::ast::{Expression, Node, Unary, is_test};

/// How far `true` is from `undefined`. The falsy constants lie between.
const TRUE: i32 = (Value::TRUE.0 - Value::UNDEFINED.0) as i32;

fn is_double(constant: Option<Value>) -> bool {
    constant.is_some_and(|value| value.as_number().is_some() && value.as_int().is_none())
}

impl Compiler<'_> {
    fn jump_unless_ints(&mut self, right: Option<Value>, target: Label) {
        match right.and_then(Value::as_int) {
            Some(_) => emit!(self; cmp rax, r15; jb =>target),
            None => emit!(self; mov rdx, rax; and rdx, rcx; cmp rdx, r15; jb =>target),
        }
    }

    /// Unboxes two numbers into `xmm0` and `xmm1`, or else jumps to `other`.
    fn unbox(&mut self, right: Option<Value>, other: Label) {
        for (register, constant) in [(RAX, None), (RCX, right.and_then(Value::as_number))] {
            if let Some(number) = constant {
                emit!(self; mov rdx, QWORD number.to_bits() as i64; movq Rx(register), rdx);
                continue;
            }
            let done = self.label();
            let convert = self.defer(move |c| {
                emit!(c; xorps Rx(register), Rx(register); cvtsi2sd Rx(register), Rd(register); jmp =>done);
            });
            emit!(self
                ; cmp Rq(register), r15
                ; jae =>convert
                ; test Rq(register), r15
                ; jz =>other
                ; lea rdx, [Rq(register) + r15]
                ; movq Rx(register), rdx
                ; =>done
            );
        }
    }

    pub(super) fn arithmetic(&mut self, operator: Binary, right: Option<Value>) {
        let (ints, done) = (self.label(), self.label());
        let runtime = self.detour(helpers::binary as _, operator as u64, done);
        if is_double(right) && !operator.is_bitwise() {
            self.double_arithmetic(operator, right, runtime);
            return self.bind(done);
        }
        let doubles = self.defer(move |c| {
            if operator.is_bitwise() {
                c.truncate(right, runtime);
                return c.jump(ints);
            }
            c.double_arithmetic(operator, right, runtime);
            c.jump(done);
        });
        self.jump_unless_ints(right, doubles);
        self.bind(ints);
        match operator {
            Addition => {
                emit!(self; mov edx, eax; add edx, ecx; jo =>doubles; lea rax, [rdx + r15])
            }
            Subtraction => {
                emit!(self; mov edx, eax; sub edx, ecx; jo =>doubles; lea rax, [rdx + r15])
            }
            Multiplication => {
                // A zero with a negative factor is -0.
                let zero = self.defer(move |c| {
                    emit!(c; mov edx, eax; or edx, ecx; js =>doubles; mov rax, r15; jmp =>done);
                });
                emit!(self
                    ; mov edx, eax
                    ; imul edx, ecx
                    ; jo =>doubles
                    ; test edx, edx
                    ; jz =>zero
                    ; lea rax, [rdx + r15]
                );
            }
            Division | Remainder => {
                emit!(self; test eax, eax; js =>doubles; test ecx, ecx; jle =>doubles);
                emit!(self; mov rsi, rax; xor edx, edx; div ecx);
                if operator == Division {
                    emit!(self; xchg rax, rsi; test edx, edx; jnz =>doubles; mov edx, esi);
                }
                emit!(self; lea rax, [rdx + r15]);
            }
            BitwiseAnd => emit!(self; and rax, rcx),
            BitwiseOR => emit!(self; or rax, rcx),
            BitwiseXOR => emit!(self; xor eax, ecx; or rax, r15),
            ShiftLeft => emit!(self; shl eax, cl; or rax, r15),
            ShiftRight => emit!(self; sar eax, cl; or rax, r15),
            _ => {
                let large = self.defer(move |c| {
                    emit!(c; xorps xmm0, xmm0; cvtsi2sd xmm0, rax; movq rax, xmm0; sub rax, r15; jmp =>done);
                });
                emit!(self; mov eax, eax; shr eax, cl; test eax, eax; js =>large; or rax, r15);
            }
        }
        self.bind(done);
    }

    fn double_arithmetic(&mut self, operator: Binary, right: Option<Value>, runtime: Label) {
        if operator == Remainder {
            return self.jump(runtime);
        }
        self.unbox(right, runtime);
        match operator {
            Addition => emit!(self; addsd xmm0, xmm1),
            Subtraction => emit!(self; subsd xmm0, xmm1),
            Multiplication => emit!(self; mulsd xmm0, xmm1),
            _ => emit!(self; divsd xmm0, xmm1),
        }
        emit!(self; movq rax, xmm0; sub rax, r15);
    }

    /// Turns two numbers into integers. `cvttsd2si` gives `i64::MIN` for what it cannot convert.
    fn truncate(&mut self, right: Option<Value>, runtime: Label) {
        self.unbox(right, runtime);
        emit!(self
            ; cvttsd2si rdx, xmm0
            ; cmp rdx, 1
            ; jo =>runtime
            ; cvttsd2si rsi, xmm1
            ; cmp rsi, 1
            ; jo =>runtime
            ; mov eax, edx
            ; mov ecx, esi
            ; or rax, r15
            ; or rcx, r15
        );
    }

    /// Jumps to `target` if the truth of `test` is `when`.
    pub(super) fn branch(&mut self, test: &Expression, when: bool, target: Label) {
        let temporaries = self.next_slot;
        match &test.node {
            Node::Unary(Unary::LogicalNot, inner) => self.branch(inner, !when, target),
            Node::Logical(stops_at, left, right) => {
                let skip = self.label();
                self.branch(left, *stops_at, if when == *stops_at { target } else { skip });
                self.branch(right, when, target);
                self.bind(skip);
            }
            Node::Binary(operator, left, right) if is_test(*operator) => {
                let right = self.operands(left, right);
                self.at = test.at;
                self.compare(*operator, right, when, target);
            }
            _ => {
                self.expression(test);
                self.branch_on_value(when, target);
            }
        }
        self.next_slot = temporaries;
    }

    /// Jumps to `target` if the truth of `rax` is `when`, and keeps `rax`.
    pub(super) fn branch_on_value(&mut self, when: bool, target: Label) {
        let next = self.label();
        let (truthy, falsy) = if when { (target, next) } else { (next, target) };
        let other = self.defer(move |c| {
            emit!(c; cmp rax, r15; je =>falsy; ja =>truthy; push rax; push rax; mov rsi, rax);
            c.call_rust(helpers::to_boolean as _);
            emit!(c; sub rax, r14; cmp rax, TRUE; pop rax; pop rax; je =>truthy; jmp =>falsy);
        });
        emit!(self
            ; mov rdx, rax
            ; sub rdx, r14
            ; jae >not_pointer
            ; cmp BYTE [rax + TYPE], Type::Object as i8
            ; jae =>truthy
            ; not_pointer:
            ; cmp rdx, TRUE
            ; ja =>other
        );
        self.jump_if_equal(when, target);
        self.bind(next);
    }

    fn jump_if_equal(&mut self, when: bool, target: Label) {
        if when { emit!(self; je =>target) } else { emit!(self; jne =>target) }
    }

    /// Jumps to `target` if the truth of the comparison is `when`.
    pub(super) fn compare(
        &mut self,
        operator: Binary,
        right: Option<Value>,
        when: bool,
        target: Label,
    ) {
        let next = self.label();
        let (yes, no) = if when { (target, next) } else { (next, target) };
        let runtime = self.defer(move |c| {
            c.helper(helpers::binary as _, operator as u64);
            emit!(c; sub rax, r14; cmp rax, TRUE; je =>yes; jmp =>no);
        });
        match (operator, right) {
            (In | Instanceof, _) => self.jump(runtime),
            (StrictEquality, Some(Value::UNDEFINED | Value::NULL | Value::FALSE | Value::TRUE)) => {
                emit!(self; cmp rax, rcx);
                self.jump_if_equal(when, target);
            }
            (Equality, Some(Value::UNDEFINED | Value::NULL)) => {
                emit!(self; and rax, -2; cmp rax, r14);
                self.jump_if_equal(when, target);
            }
            (Equality | StrictEquality, Some(name)) if name.is_string() => {
                self.jump_unless(Type::Name, runtime);
                emit!(self; cmp rax, rcx);
                self.jump_if_equal(when, target);
            }
            _ => {
                let others =
                    self.defer(move |c| c.compare_others(operator, right, [yes, no, runtime]));
                self.jump_unless_ints(right, others);
                emit!(self; cmp eax, ecx);
                // Integers have no NaN, so the opposite of `<` is `>=`.
                match (operator, when) {
                    (LessThan, true) | (GreaterEqualThan, false) => emit!(self; jl =>target),
                    (LessEqualThan, true) | (GreaterThan, false) => emit!(self; jle =>target),
                    (GreaterThan, true) | (LessEqualThan, false) => emit!(self; jg =>target),
                    (GreaterEqualThan, true) | (LessThan, false) => emit!(self; jge =>target),
                    _ => self.jump_if_equal(when, target),
                }
            }
        }
        self.bind(next);
    }

    /// Compares doubles, and tests things that have an identity for equality.
    fn compare_others(
        &mut self,
        operator: Binary,
        right: Option<Value>,
        [yes, no, runtime]: [Label; 3],
    ) {
        if matches!(operator, Equality | StrictEquality) {
            // Two objects differ, and so do two names. Otherwise it takes more work.
            emit!(self
                ; mov rdx, rax
                ; or rdx, rcx
                ; test rdx, r15
                ; jnz >numbers
                ; cmp rax, rcx
                ; je =>yes
                ; cmp rdx, r14
                ; jae =>if operator == Equality { runtime } else { no }
                ; mov dl, [rax + TYPE]
                ; cmp dl, [rcx + TYPE]
                ; jne =>runtime
                ; cmp dl, Type::String as i8
                ; je =>runtime
                ; jmp =>no
                ; numbers:
            );
        }
        self.unbox(right, runtime);
        // `ucomisd` says "below or equal" of a NaN, so only "above" can be trusted.
        match operator {
            LessThan => emit!(self; ucomisd xmm1, xmm0; ja =>yes),
            LessEqualThan => emit!(self; ucomisd xmm1, xmm0; jae =>yes),
            GreaterThan => emit!(self; ucomisd xmm0, xmm1; ja =>yes),
            GreaterEqualThan => emit!(self; ucomisd xmm0, xmm1; jae =>yes),
            _ => emit!(self; ucomisd xmm0, xmm1; jp =>no; je =>yes),
        }
        self.jump(no);
    }
}
