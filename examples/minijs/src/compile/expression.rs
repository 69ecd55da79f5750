//! Expressions, other than calls and operators.

use dynasmrt::{DynasmApi, DynasmLabelApi};

use super::{Compiler, Operand, RAX, RCX, RDX};
use crate::runtime::helpers;
use crate::runtime::maps::PLAIN;
use crate::runtime::object::DEFAULT_CAPACITY;
use crate::runtime::value::{ELEMENTS, FIRST_SLOT, Value, bytes};
use crate::runtime::vm::THIS;
use crate::syntax::ast::{Binary, Expression, Node, Role, Unary, is_test};

/// How many properties a literal's template has, at most. The runtime adds the others.
const MAX_TEMPLATE: usize = 32;

/// What can be assigned to, with its parts already evaluated.
#[derive(Clone, Copy)]
pub(super) enum Place<'e> {
    Variable(&'e str),
    Member(Operand, &'e str),
    Index(Operand, Operand),
}

/// Whether a look at its first few levels shows that `expression` assigns no variable of the frame.
fn keeps_variables(expression: &Expression, levels: u32) -> bool {
    let keeps = |inner: &Expression| levels > 0 && keeps_variables(inner, levels - 1);
    match &expression.node {
        Node::Null | Node::Boolean(_) | Node::Number(_) | Node::String(_) => true,
        Node::This | Node::Variable(_) => true,
        Node::Member(inner, _) | Node::Unary(_, inner) => keeps(inner),
        Node::Index(left, right) | Node::Binary(_, left, right) => keeps(left) && keeps(right),
        Node::Call(callee, list) | Node::New(callee, list) => {
            keeps(callee) && list.iter().all(keeps)
        }
        _ => false,
    }
}

impl Compiler<'_> {
    /// Leaves the value in `rax`.
    pub(super) fn expression(&mut self, expression: &Expression) {
        self.evaluate(expression, true);
    }

    /// For an expression whose value is not used.
    pub(super) fn effect(&mut self, expression: &Expression) {
        self.evaluate(expression, false);
    }

    fn evaluate(&mut self, expression: &Expression, used: bool) {
        if let Some(operand) = self.operand(expression) {
            return self.load(RAX, operand);
        }
        let (temporaries, outer) = (self.next_slot, self.at);
        self.at = expression.at;
        match &expression.node {
            Node::Variable(name) => self.read(Place::Variable(name)),
            Node::Member(object, name) => {
                self.expression(object);
                self.load_site(Some(name));
            }
            Node::Index(object, key) => {
                self.operands(object, key);
                self.load_site(None);
            }
            Node::Object(entries) => self.object(entries),
            Node::Array(items) => self.array(items),
            Node::Function(function) => self.closure(function),
            Node::Call(callee, arguments) => self.call(callee, arguments),
            Node::New(callee, arguments) => self.construct(callee, arguments),
            Node::Unary(Unary::Void, operand) => {
                self.effect(operand);
                self.constant(Value::UNDEFINED);
            }
            Node::Unary(Unary::Typeof, operand) => {
                match &operand.node {
                    // An unassigned global is no error here.
                    Node::Variable(name) => self.load(RAX, self.variable(name)),
                    _ => self.expression(operand),
                }
                self.helper(helpers::type_of as _, 0);
            }
            Node::Unary(Unary::Delete, operand) => self.delete(operand),
            Node::Binary(operator, left, right) if !is_test(*operator) => {
                let right = self.operands(left, right);
                self.arithmetic(*operator, right);
            }
            Node::Logical(stops_at, left, right) => {
                let end = self.label();
                self.expression(left);
                self.branch_on_value(*stops_at, end);
                self.expression(right);
                self.bind(end);
            }
            Node::Conditional(test, then, otherwise) => {
                self.choose(test, |c| c.expression(then), |c| c.expression(otherwise));
            }
            Node::Assign(operator, target, value) => self.assign(*operator, target, value, used),
            Node::Postfix(target, step) => self.postfix(target, *step, used),
            Node::Sequence(list) => list.iter().for_each(|item| self.evaluate(item, used)),
            // What is left is `!` and the tests.
            _ => self.choose(expression, |c| c.constant(Value::TRUE), |c| c.constant(Value::FALSE)),
        }
        (self.next_slot, self.at) = (temporaries, outer);
    }

    fn choose(
        &mut self,
        test: &Expression,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let (skip, end) = (self.label(), self.label());
        self.branch(test, false, skip);
        then(self);
        emit!(self; jmp =>end; =>skip);
        otherwise(self);
        self.bind(end);
    }

    pub(super) fn variable(&self, name: &str) -> Operand {
        self.scope.resolve(name).unwrap_or_else(|| match name {
            "undefined" => Operand::Constant(Value::UNDEFINED),
            "NaN" => Operand::Constant(Value::number(f64::NAN)),
            "Infinity" => Operand::Constant(Value::number(f64::INFINITY)),
            _ => Operand::Static(self.vm.global(self.vm.name(name))),
        })
    }

    pub(super) fn is_undeclared(&self, variable: Operand) -> bool {
        matches!(variable, Operand::Static(index) if self.vm.words[index].get() == Value::HOLE)
    }

    /// The operand that `expression` is, if loading it can neither fail nor have an effect.
    pub(super) fn operand(&self, expression: &Expression) -> Option<Operand> {
        Some(match &expression.node {
            Node::Null => Operand::Constant(Value::NULL),
            Node::Boolean(truth) => Operand::Constant(Value::boolean(*truth)),
            Node::Number(number) => Operand::Constant(Value::number(*number)),
            Node::String(text) => Operand::Constant(self.vm.name(text)),
            Node::This => Operand::Slot(THIS),
            Node::Variable(name) => {
                Some(self.variable(name)).filter(|v| !self.is_undeclared(*v))?
            }
            _ => return None,
        })
    }

    /// Evaluates `expression` to an operand that still holds its value after `later` has run.
    fn save(&mut self, expression: &Expression, later: &[Option<&Expression>]) -> Operand {
        match self.operand(expression) {
            Some(constant @ (Operand::Constant(_) | Operand::Slot(THIS))) => constant,
            Some(slot @ Operand::Slot(_))
                if later.iter().flatten().all(|e| keeps_variables(e, 4)) =>
            {
                slot
            }
            _ => {
                self.expression(expression);
                self.spill()
            }
        }
    }

    /// Leaves `left` in `rax` and `right` in `rcx`. Returns `right` if it is a constant.
    pub(super) fn operands(&mut self, left: &Expression, right: &Expression) -> Option<Value> {
        let Some(right) = self.operand(right) else {
            let left = self.save(left, &[Some(right)]);
            return self.operands_after(left, right);
        };
        self.expression(left);
        self.load_right(right)
    }

    /// The same, when the left one is already saved.
    pub(super) fn operands_after(&mut self, left: Operand, right: &Expression) -> Option<Value> {
        if let Some(right) = self.operand(right) {
            self.load(RAX, left);
            return self.load_right(right);
        }
        self.expression(right);
        emit!(self; mov rcx, rax);
        self.load(RAX, left);
        None
    }

    fn load_right(&mut self, right: Operand) -> Option<Value> {
        self.load(RCX, right);
        if let Operand::Constant(value) = right { Some(value) } else { None }
    }

    /// Evaluates the parts of `target`, to be written once `value` has run. What follows is placed
    /// at the target.
    pub(super) fn place<'e>(
        &mut self,
        target: &'e Expression,
        value: Option<&Expression>,
    ) -> Place<'e> {
        self.at = target.at;
        match &target.node {
            Node::Variable(name) => Place::Variable(name),
            Node::Member(object, name) => Place::Member(self.save(object, &[value]), name),
            Node::Index(object, key) => {
                Place::Index(self.save(object, &[Some(key), value]), self.save(key, &[value]))
            }
            _ => unreachable!("the parser makes no other target"),
        }
    }

    fn read(&mut self, place: Place) {
        match place {
            Place::Variable(name) => {
                self.expect_defined(name);
                self.load(RAX, self.variable(name));
            }
            Place::Member(object, name) => {
                self.load(RAX, object);
                self.load_site(Some(name));
            }
            Place::Index(object, key) => {
                self.load(RAX, object);
                self.load(RCX, key);
                self.load_site(None);
            }
        }
    }

    /// Writes `rax`, and loses it.
    pub(super) fn write(&mut self, place: Place) {
        match place {
            Place::Variable(name) => {
                if self.scope.strict {
                    self.expect_defined(name);
                }
                let variable = self.variable(name);
                self.store(variable);
                if let Operand::Static(index) = variable
                    && self.is_fixed_global(name)
                {
                    self.report_store(index);
                }
            }
            Place::Member(object, name) => {
                self.load(RCX, object);
                self.store_site(Some(name));
            }
            Place::Index(object, key) => {
                self.load(RCX, object);
                self.load(RDX, key);
                self.store_site(None);
            }
        }
    }

    pub(super) fn expect_defined(&mut self, name: &str) {
        let variable = self.variable(name);
        if self.is_undeclared(variable) {
            let name = self.vm.name(name);
            let fail = self.defer(move |c| c.helper(helpers::not_defined as _, name.0));
            self.load(RCX, variable);
            self.load(RDX, Operand::Constant(Value::HOLE));
            emit!(self; cmp rcx, rdx; je =>fail);
        }
    }

    fn assign(
        &mut self,
        operator: Option<Binary>,
        target: &Expression,
        value: &Expression,
        used: bool,
    ) {
        let place = self.place(target, Some(value));
        if let Some(operator) = operator {
            let right = match (place, self.operand(value)) {
                (Place::Variable(_), _) => self.operands(target, value),
                (_, Some(right)) => {
                    self.read(place);
                    self.load_right(right)
                }
                (_, None) => {
                    self.read(place);
                    let old = self.spill();
                    self.operands_after(old, value)
                }
            };
            self.arithmetic(operator, right);
        } else {
            self.expression(value);
        }
        let result = used.then(|| self.spill());
        self.write(place);
        result.inspect(|result| self.load(RAX, *result));
    }

    fn postfix(&mut self, target: &Expression, step: i32, used: bool) {
        let place = self.place(target, None);
        self.read(place);
        let result = used.then(|| {
            let done = self.label();
            let convert = self.detour(helpers::to_number as _, 0, done);
            emit!(self; test rax, r15; jz =>convert; =>done);
            self.spill()
        });
        let step = self.load_right(Operand::Constant(Value::int(step)));
        self.arithmetic(Binary::Subtraction, step);
        self.write(place);
        result.inspect(|result| self.load(RAX, *result));
    }

    fn delete(&mut self, operand: &Expression) {
        match &operand.node {
            Node::Member(object, name) => {
                self.expression(object);
                self.load(RCX, Operand::Constant(self.vm.name(name)));
            }
            Node::Index(object, key) => _ = self.operands(object, key),
            Node::Variable(_) => return self.constant(Value::FALSE),
            _ => {
                self.effect(operand);
                return self.constant(Value::TRUE);
            }
        }
        self.helper(helpers::delete as _, 0);
    }

    /// The object is born with the map of a template that has its leading plain properties.
    fn object(&mut self, entries: &[(String, Role, Expression)]) {
        let vm = self.vm;
        let capacity = if entries.is_empty() { DEFAULT_CAPACITY.into() } else { entries.len() };
        let template = vm.new_plain_object(capacity.min(MAX_TEMPLATE) as u16);
        let key = |text: &str| vm.to_key(vm.name(text));
        let mut known: usize = 0;
        while let Some((name, Role::Init, _)) = entries.get(known)
            && known < MAX_TEMPLATE
            && !vm.has_own(template, key(name))
            && let Some(map) = vm.maps.borrow_mut().transition(template.map(), key(name), PLAIN)
        {
            template.set_map(map);
            known += 1;
        }
        self.allocate(template.size());
        self.load(RCX, Operand::Static(vm.add_static(template)));
        self.copy_template(template.size());
        let object = self.spill();
        for (index, (name, role, value)) in entries.iter().enumerate() {
            self.expression(value);
            self.load(RCX, object);
            match role {
                _ if index < known => emit!(self; mov [rcx + bytes(FIRST_SLOT + index)], rax),
                Role::Init => self.helper(helpers::define_value as _, key(name).0),
                Role::Get => self.helper(helpers::define_getter as _, key(name).0),
                Role::Set => self.helper(helpers::define_setter as _, key(name).0),
            }
        }
        self.load(RAX, object);
    }

    fn array(&mut self, items: &[Expression]) {
        self.helper(helpers::new_array as _, items.len() as u64);
        let array = self.spill();
        for (index, item) in items.iter().enumerate() {
            self.expression(item);
            self.load(RCX, array);
            emit!(self; mov rcx, [rcx + bytes(ELEMENTS)]; mov [rcx + bytes(1 + index)], rax);
        }
        self.load(RAX, array);
    }
}
