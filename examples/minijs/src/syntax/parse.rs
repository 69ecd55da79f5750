//! Parses with oxc, refuses what is outside the subset, and hoists declarations.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use oxc_allocator::Allocator;
use oxc_ast::ast as js;
use oxc_parser::Parser;
use oxc_span::{GetSpan, SourceType, Span};

use super::ast::{Binary, Expression, Function, Node, Role, Statement, Unary};
use super::{Offset, Source};

const MAX_DEPTH: u32 = 2_000;

/// Enough stack to parse `source`. oxc recurses with no limit, but each level takes a token, and
/// words need something between them.
pub fn stack_needed(source: &Source) -> usize {
    let per_level: usize = if cfg!(debug_assertions) { 8 << 10 } else { 2 << 10 };
    source.text.chars().filter(|c| !c.is_ascii_alphanumeric()).count() * per_level
}

pub fn parse(source: &Source) -> Result<Function> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, &source.text, SourceType::script()).parse();
    if let Some(error) = parsed.diagnostics.first() {
        let at = error.labels.first().map_or(0, |label| label.offset());
        let message = error.message.replace(char::is_control, "\u{fffd}");
        bail!("{}: SyntaxError: {message}", source.place(at));
    }
    let span = 0..source.text.len() as Offset;
    let strict = parsed.program.has_use_strict_directive();
    let function = Function { name: "(script)".to_owned(), span, strict, ..Function::default() };
    let mut lowering = Lowering { source, function, used: BTreeSet::new(), depth: 0 };
    lowering.function.body = lowering.statements(&parsed.program.body)?;
    Ok(lowering.function)
}

/// Lowers one function.
struct Lowering<'a> {
    source: &'a Source,
    function: Function,
    used: BTreeSet<String>,
    depth: u32,
}

impl Lowering<'_> {
    fn refuse<T>(&self, span: Span, what: &str) -> Result<T> {
        Err(self.source.unsupported(span.start, what))
    }

    /// Refuses syntax that has no better name than its own first characters.
    fn refuse_text<T>(&self, span: Span) -> Result<T> {
        let text = span.source_text(&self.source.text).chars();
        let start: String = text.take_while(|c| !c.is_control()).take(30).collect();
        self.refuse(span, &format!("this syntax: {start}"))
    }

    /// Bounds the depth of the tree, and so the recursion of everything that walks it.
    fn nested<T>(&mut self, span: Span, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return self.refuse(span, &format!("nesting deeper than {MAX_DEPTH} levels"));
        }
        self.depth += 1;
        let lowered = lower(self);
        self.depth -= 1;
        lowered
    }

    fn function(&mut self, from: &js::Function) -> Result<Node> {
        let Some(body) = from.body.as_ref().filter(|_| !from.generator && !from.r#async) else {
            return self.refuse(from.span, "generators or async functions");
        };
        let mut function = Function {
            name: from.id.as_ref().map_or(String::new(), |id| id.name.to_string()),
            span: from.span.start..from.span.end,
            strict: self.function.strict || body.has_use_strict_directive(),
            ..Function::default()
        };
        if let Some(rest) = &from.params.rest {
            return self.refuse(rest.span, "rest parameters");
        }
        for parameter in &from.params.items {
            if parameter.initializer.is_some() {
                return self.refuse(parameter.span, "default parameters");
            }
            function.parameters.push(self.binding(&parameter.pattern)?);
        }
        function.variables.extend(function.parameters.iter().cloned());
        let mut inner = Lowering { function, used: BTreeSet::new(), ..*self };
        inner.function.body = inner.statements(&body.statements)?;

        let Lowering { mut function, used, .. } = inner;
        function.uses_arguments =
            used.contains("arguments") && function.variables.insert("arguments".to_owned());
        let name = &function.name;
        if from.is_expression() && from.id.is_some() && function.variables.insert(name.clone()) {
            function.own_name = Some(name.clone());
        }
        let free = used.union(&function.captured).filter(|n| !function.variables.contains(*n));
        self.function.captured.extend(free.cloned());
        self.function.own_names.extend(std::mem::take(&mut function.own_names));
        self.function.assigned.extend(std::mem::take(&mut function.assigned));
        Ok(Node::Function(Box::new(function)))
    }

    fn binding(&self, pattern: &js::BindingPattern) -> Result<String> {
        match pattern {
            js::BindingPattern::BindingIdentifier(id) => Ok(id.name.to_string()),
            _ => self.refuse(pattern.span(), "destructuring"),
        }
    }

    fn declare(&mut self, name: String, span: Span) -> Box<Expression> {
        self.function.variables.insert(name.clone());
        Box::new(Expression { at: span.start, node: Node::Variable(name) })
    }

    /// Function declarations move to the front.
    fn statements(&mut self, list: &[js::Statement]) -> Result<Vec<Statement>> {
        let (functions, others): (Vec<_>, Vec<_>) =
            list.iter().partition(|s| matches!(s, js::Statement::FunctionDeclaration(_)));
        functions.into_iter().chain(others).map(|from| self.statement(from)).collect()
    }

    fn variables(&mut self, from: &js::VariableDeclaration) -> Result<Statement> {
        if !from.kind.is_var() {
            return self.refuse(from.span, &format!("`{}`; use `var`", from.kind.as_str()));
        }
        let mut assignments = Vec::new();
        for declarator in &from.declarations {
            let name = self.binding(&declarator.id)?;
            self.function.assigned.extend(self.function.declarations.get(&name).cloned());
            let target = self.declare(name, declarator.span);
            if let Some(value) = &declarator.init {
                assignments.push(assignment(target, self.boxed(value)?));
            }
        }
        Ok(Statement::Block(assignments))
    }

    fn body(&mut self, from: &js::Statement) -> Result<Box<Statement>> {
        self.statement(from).map(Box::new)
    }

    fn statement(&mut self, from: &js::Statement) -> Result<Statement> {
        self.nested(from.span(), |this| this.lower_statement(from))
    }

    fn lower_statement(&mut self, from: &js::Statement) -> Result<Statement> {
        use js::Statement as S;
        Ok(match from {
            S::EmptyStatement(_) => Statement::Block(Vec::new()),
            S::ExpressionStatement(s) => Statement::Expression(self.expression(&s.expression)?),
            S::BlockStatement(s) => Statement::Block(self.statements(&s.body)?),
            S::VariableDeclaration(s) => self.variables(s)?,
            S::FunctionDeclaration(s) => {
                let name = s.name().map_or(String::new(), |name| name.to_string());
                self.function.declarations.insert(name.clone());
                let value = Expression { at: s.span.start, node: self.function(s)? };
                assignment(self.declare(name, s.span), Box::new(value))
            }
            S::IfStatement(s) => Statement::If(
                self.expression(&s.test)?,
                self.body(&s.consequent)?,
                s.alternate.as_ref().map(|s| self.body(s)).transpose()?,
            ),
            S::WhileStatement(s) => {
                let (test, body) = (Some(self.expression(&s.test)?), self.body(&s.body)?);
                Statement::Loop { test, update: None, body, test_first: true }
            }
            S::DoWhileStatement(s) => {
                let (body, test) = (self.body(&s.body)?, Some(self.expression(&s.test)?));
                Statement::Loop { test, update: None, body, test_first: false }
            }
            S::ForStatement(s) => {
                let start = match &s.init {
                    None => Statement::Block(Vec::new()),
                    Some(js::ForStatementInit::VariableDeclaration(v)) => self.variables(v)?,
                    Some(init) => Statement::Expression(self.expression(init.to_expression())?),
                };
                let (test, update) = (self.optional(&s.test)?, self.optional(&s.update)?);
                let rest =
                    Statement::Loop { test, update, body: self.body(&s.body)?, test_first: true };
                Statement::Block(vec![start, rest])
            }
            S::ForInStatement(s) => {
                let target = match &s.left {
                    js::ForStatementLeft::VariableDeclaration(v) => {
                        self.variables(v)?;
                        self.declare(self.binding(&v.declarations[0].id)?, v.span)
                    }
                    left => self.pattern(left.to_assignment_target())?,
                };
                Statement::ForIn(target, self.expression(&s.right)?, self.body(&s.body)?)
            }
            S::SwitchStatement(s) => {
                let value = self.expression(&s.discriminant)?;
                let mut clauses = Vec::new();
                for case in &s.cases {
                    let test = self.optional(&case.test)?;
                    clauses.push((test, Statement::Block(self.statements(&case.consequent)?)));
                }
                Statement::Switch(value, clauses)
            }
            S::BreakStatement(s) if s.label.is_none() => Statement::Break(s.span.start),
            S::ContinueStatement(s) if s.label.is_none() => Statement::Continue(s.span.start),
            S::ReturnStatement(s) => Statement::Return(self.optional(&s.argument)?),
            S::ThrowStatement(s) => {
                Statement::Throw(Expression { at: s.span.start, ..self.expression(&s.argument)? })
            }
            S::TryStatement(s) => return self.refuse(s.span, "`try`"),
            _ => return self.refuse_text(from.span()),
        })
    }

    fn optional(&mut self, from: &Option<js::Expression>) -> Result<Option<Expression>> {
        from.as_ref().map(|from| self.expression(from)).transpose()
    }

    fn boxed(&mut self, from: &js::Expression) -> Result<Box<Expression>> {
        self.expression(from).map(Box::new)
    }

    fn expression(&mut self, from: &js::Expression) -> Result<Expression> {
        let from = from.without_parentheses();
        self.nested(from.span(), |this| match from.as_member_expression() {
            Some(member) => this.member(member),
            None => Ok(Expression { at: from.span().start, node: this.node(from)? }),
        })
    }

    /// An access is placed at its key, so that each link of `a.b.c` has a column of its own.
    fn member(&mut self, from: &js::MemberExpression) -> Result<Expression> {
        let (span, node) = match from {
            js::MemberExpression::StaticMemberExpression(e) => {
                (e.property.span, Node::Member(self.boxed(&e.object)?, e.property.name.to_string()))
            }
            js::MemberExpression::ComputedMemberExpression(e) => (
                e.expression.span(),
                Node::Index(self.boxed(&e.object)?, self.boxed(&e.expression)?),
            ),
            _ => return self.refuse_text(from.span()),
        };
        Ok(Expression { at: span.start, node })
    }

    fn variable(&mut self, from: &js::IdentifierReference) -> Node {
        self.used.insert(from.name.to_string());
        Node::Variable(from.name.to_string())
    }

    fn pattern(&mut self, from: &js::AssignmentTarget) -> Result<Box<Expression>> {
        match from.as_simple_assignment_target() {
            Some(target) => self.target(target),
            None => self.refuse(from.span(), "destructuring"),
        }
    }

    fn target(&mut self, from: &js::SimpleAssignmentTarget) -> Result<Box<Expression>> {
        let target = match (from, from.as_member_expression()) {
            (js::SimpleAssignmentTarget::AssignmentTargetIdentifier(id), _) => {
                self.function.assigned.insert(id.name.to_string());
                Expression { at: id.span.start, node: self.variable(id) }
            }
            (_, Some(member)) => self.member(member)?,
            _ => return self.refuse_text(from.span()),
        };
        if let Node::Member(object, name) = &target.node {
            if matches!(object.node, Node::This) {
                self.function.fields.insert(name.clone());
            }
            if !matches!(&object.node, Node::Member(_, holder) if holder == "prototype") {
                self.function.own_names.insert(name.clone());
            }
        }
        Ok(Box::new(target))
    }

    /// The arguments of a call, or the elements of an array.
    fn items<'a, T: GetSpan>(
        &mut self,
        list: &[T],
        as_expression: fn(&T) -> Option<&js::Expression<'a>>,
    ) -> Result<Vec<Expression>> {
        let lower = |item: &T| match as_expression(item) {
            Some(item) => self.expression(item),
            None => self.refuse(item.span(), "spread, or gaps in an array"),
        };
        list.iter().map(lower).collect()
    }

    fn entry(&mut self, from: &js::ObjectPropertyKind) -> Result<(String, Role, Expression)> {
        let entry = match from.as_property() {
            Some(entry) if !(entry.computed || entry.shorthand || entry.method) => entry,
            _ => return self.refuse_text(from.span()),
        };
        let name: String = match &entry.key {
            js::PropertyKey::StaticIdentifier(id) => id.name.to_string(),
            js::PropertyKey::StringLiteral(string) => self.text(string)?,
            js::PropertyKey::NumericLiteral(n) => ryu_js::Buffer::new().format(n.value).to_owned(),
            key => return self.refuse_text(key.span()),
        };
        if name == "__proto__" {
            return self.refuse(entry.span, "`__proto__`; use Object.create");
        }
        let mut value = self.expression(&entry.value)?;
        suggest_name(&mut value, &name);
        self.function.own_names.insert(name.clone());
        Ok((name, entry.kind, value))
    }

    fn text(&self, literal: &js::StringLiteral) -> Result<String> {
        if literal.lone_surrogates {
            return self.refuse(literal.span, "half a surrogate pair");
        }
        Ok(literal.value.to_string())
    }

    fn node(&mut self, from: &js::Expression) -> Result<Node> {
        use js::Expression as E;
        let at = from.span().start;
        let number = |n: f64| Box::new(Expression { at, node: Node::Number(n) });
        Ok(match from {
            E::NullLiteral(_) => Node::Null,
            E::BooleanLiteral(e) => Node::Boolean(e.value),
            E::NumericLiteral(e) => Node::Number(e.value),
            E::StringLiteral(e) => Node::String(self.text(e)?),
            E::ThisExpression(_) => {
                self.function.this_uses += 1;
                Node::This
            }
            E::Identifier(e) => self.variable(e),
            E::FunctionExpression(e) => self.function(e)?,
            E::ObjectExpression(e) => {
                Node::Object(e.properties.iter().map(|p| self.entry(p)).collect::<Result<_>>()?)
            }
            E::ArrayExpression(e) => {
                Node::Array(self.items(&e.elements, js::ArrayExpressionElement::as_expression)?)
            }
            E::CallExpression(e) => {
                let callee = self.boxed(&e.callee)?;
                let arguments = self.items(&e.arguments, js::Argument::as_expression)?;
                let receiver =
                    if let Node::Member(o, _) = &callee.node { Some(&**o) } else { None };
                self.function.shares_this |=
                    arguments.iter().chain(receiver).any(|e| matches!(e.node, Node::This));
                Node::Call(callee, arguments)
            }
            E::NewExpression(e) => Node::New(
                self.boxed(&e.callee)?,
                self.items(&e.arguments, js::Argument::as_expression)?,
            ),
            E::UnaryExpression(e) => match (e.operator.as_str(), self.boxed(&e.argument)?) {
                ("-", x) if let Node::Number(n) = x.node => Node::Number(-n),
                ("-", x) => Node::Binary(Binary::Multiplication, x, number(-1.0)),
                ("+", x) => Node::Binary(Binary::Multiplication, x, number(1.0)),
                ("~", x) => Node::Binary(Binary::BitwiseXOR, x, number(-1.0)),
                (_, x) => Node::Unary(e.operator, x),
            },
            E::BinaryExpression(e) => {
                let (left, right) = (self.boxed(&e.left)?, self.boxed(&e.right)?);
                match e.operator.equality_inverse_operator() {
                    Some(equality @ (Binary::Equality | Binary::StrictEquality)) => {
                        let node = Node::Binary(equality, left, right);
                        Node::Unary(Unary::LogicalNot, Box::new(Expression { at, node }))
                    }
                    _ => Node::Binary(self.operator(e.operator, e.span)?, left, right),
                }
            }
            E::LogicalExpression(e) if !e.operator.is_coalesce() => {
                Node::Logical(e.operator.is_or(), self.boxed(&e.left)?, self.boxed(&e.right)?)
            }
            E::ConditionalExpression(e) => Node::Conditional(
                self.boxed(&e.test)?,
                self.boxed(&e.consequent)?,
                self.boxed(&e.alternate)?,
            ),
            E::AssignmentExpression(e) if !e.operator.is_logical() => {
                let operator = e.operator.to_binary_operator();
                let operator = operator.map(|op| self.operator(op, e.span)).transpose()?;
                assign(operator, self.pattern(&e.left)?, self.boxed(&e.right)?)
            }
            // Adding would concatenate a string.
            E::UpdateExpression(e) => {
                let step: i32 = if e.operator.as_str() == "++" { -1 } else { 1 };
                match self.target(&e.argument)? {
                    x if e.prefix => {
                        Node::Assign(Some(Binary::Subtraction), x, number(step.into()))
                    }
                    x => Node::Postfix(x, step),
                }
            }
            E::SequenceExpression(e) => Node::Sequence(
                e.expressions.iter().map(|e| self.expression(e)).collect::<Result<_>>()?,
            ),
            E::RegExpLiteral(e) => return self.refuse(e.span, "regular expressions"),
            E::ArrowFunctionExpression(e) => return self.refuse(e.span, "arrow functions"),
            _ => return self.refuse_text(from.span()),
        })
    }

    fn operator(&self, operator: Binary, span: Span) -> Result<Binary> {
        match operator {
            Binary::Exponential => self.refuse(span, "the operator `**`"),
            _ => Ok(operator),
        }
    }
}

fn assign(operator: Option<Binary>, target: Box<Expression>, mut value: Box<Expression>) -> Node {
    if let Node::Variable(name) | Node::Member(_, name) = &target.node {
        suggest_name(&mut value, name);
    }
    Node::Assign(operator, target, value)
}

fn assignment(target: Box<Expression>, value: Box<Expression>) -> Statement {
    Statement::Expression(Expression { at: target.at, node: assign(None, target, value) })
}

/// Logs and profiles are of little use if every method is anonymous.
fn suggest_name(value: &mut Expression, name: &str) {
    if let Node::Function(function) = &mut value.node
        && function.name.is_empty()
    {
        name.clone_into(&mut function.name);
    }
}
