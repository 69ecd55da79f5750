//! Statements.

use dynasmrt::DynasmLabelApi;

use super::{Compiler, Label, Operand, RAX, RCX};
use crate::runtime::helpers;
use crate::runtime::value::Value;
use crate::syntax::Offset;
use crate::syntax::ast::{Binary, Expression, Statement};

impl Compiler<'_> {
    pub(super) fn statement(&mut self, statement: &Statement) {
        let temporaries = self.next_slot;
        match statement {
            Statement::Expression(expression) => self.effect(expression),
            Statement::Block(list) => list.iter().for_each(|statement| self.statement(statement)),
            Statement::If(test, then, otherwise) => {
                let (skip, end) = (self.label(), self.label());
                self.branch(test, false, skip);
                self.statement(then);
                if otherwise.is_some() {
                    self.jump(end);
                }
                self.bind(skip);
                otherwise.iter().for_each(|statement| self.statement(statement));
                self.bind(end);
            }
            Statement::Loop { test, update, body, test_first } => {
                let [top, next, check, end] = std::array::from_fn(|_| self.label());
                if *test_first {
                    self.jump(check);
                }
                self.bind(top);
                self.loop_body(body, next, end);
                self.bind(next);
                update.iter().for_each(|update| self.effect(update));
                self.bind(check);
                match test {
                    Some(test) => self.branch(test, true, top),
                    None => self.jump(top),
                }
                self.bind(end);
            }
            Statement::ForIn(target, object, body) => self.for_in(target, object, body),
            Statement::Switch(value, clauses) => self.switch(value, clauses),
            Statement::Break(at) => self.leave(self.breaks.last().copied(), *at),
            Statement::Continue(at) => self.leave(self.continues.last().copied(), *at),
            Statement::Return(value) => {
                match value {
                    Some(value) => self.expression(value),
                    None => self.constant(Value::UNDEFINED),
                }
                emit!(self; pop rbp; ret);
            }
            Statement::Throw(value) => {
                self.expression(value);
                self.at = value.at;
                self.helper(helpers::throw as _, 0);
            }
        }
        self.next_slot = temporaries;
    }

    fn leave(&mut self, target: Option<Label>, at: Offset) {
        match target {
            Some(target) => self.jump(target),
            None => self.fail(self.vm.source.unsupported(at, "a jump with no loop to leave")),
        }
    }

    fn loop_body(&mut self, body: &Statement, next: Label, end: Label) {
        self.breaks.push(end);
        self.continues.push(next);
        self.statement(body);
        self.breaks.pop();
        self.continues.pop();
    }

    fn for_in(&mut self, target: &Expression, object: &Expression, body: &Statement) {
        let (next, end) = (self.label(), self.label());
        self.expression(object);
        let object = self.spill();
        self.helper(helpers::enumerate as _, 0);
        let keys = self.spill();
        self.bind(next);
        self.load(RAX, keys);
        self.load(RCX, object);
        self.helper(helpers::next_key as _, 0);
        self.load(RCX, Operand::Constant(Value::HOLE));
        emit!(self; cmp rax, rcx; je =>end);
        let key = self.spill();
        let place = self.place(target, None);
        self.load(RAX, key);
        self.write(place);
        self.loop_body(body, next, end);
        self.jump(next);
        self.bind(end);
    }

    fn switch(&mut self, value: &Expression, clauses: &[(Option<Expression>, Statement)]) {
        self.expression(value);
        let value = self.spill();
        let end = self.label();
        let mut default = end;
        let labels: Vec<Label> = clauses.iter().map(|_| self.label()).collect();
        for ((test, _), &label) in clauses.iter().zip(&labels) {
            match test {
                Some(test) => {
                    let right = self.operands_after(value, test);
                    self.compare(Binary::StrictEquality, right, true, label);
                }
                None => default = label,
            }
        }
        self.jump(default);
        self.breaks.push(end);
        for ((_, body), label) in clauses.iter().zip(labels) {
            self.bind(label);
            self.statement(body);
        }
        self.breaks.pop();
        self.bind(end);
    }
}
