//! The subset, as a tree.

use std::collections::BTreeSet;
use std::ops::Range;

pub use oxc_ast::ast::{BinaryOperator as Binary, PropertyKind as Role, UnaryOperator as Unary};

use super::Offset;

/// A function, or the whole script.
#[derive(Default)]
pub struct Function {
    /// Its own name, or that of the variable or property it is assigned to.
    pub name: String,
    /// The name by which a function expression can call itself.
    pub own_name: Option<String>,
    pub span: Range<Offset>,
    pub strict: bool,
    pub parameters: Vec<String>,
    /// Its parameters and hoisted names.
    pub variables: BTreeSet<String>,
    /// The names that functions inside it use, and do not declare.
    pub captured: BTreeSet<String>,
    /// The names of the function declarations among its statements.
    pub declarations: BTreeSet<String>,
    /// How often it mentions `this`.
    pub this_uses: usize,
    pub uses_arguments: bool,
    /// Each `x` of a `this.x = ...`. A constructor's objects get room for them.
    pub fields: BTreeSet<String>,
    /// The names that literals and assignments, in it or in its functions, give to objects other
    /// than an `x.prototype`. They move up to the script.
    pub own_names: BTreeSet<String>,
    /// The variables that an expression assigns to, or a `var` after a function declaration. They
    /// move up to the script too.
    pub assigned: BTreeSet<String>,
    /// Whether it hands `this` to a function, which may add more fields.
    pub shares_this: bool,
    pub body: Vec<Statement>,
}

pub enum Statement {
    Expression(Expression),
    Block(Vec<Statement>),
    If(Expression, Box<Statement>, Option<Box<Statement>>),
    /// `for`, `while` and, without `test_first`, `do`.
    Loop {
        test: Option<Expression>,
        update: Option<Expression>,
        body: Box<Statement>,
        test_first: bool,
    },
    ForIn(Box<Expression>, Expression, Box<Statement>),
    /// The `default` clause has no test.
    Switch(Expression, Vec<(Option<Expression>, Statement)>),
    Break(Offset),
    Continue(Offset),
    Return(Option<Expression>),
    Throw(Expression),
}

pub struct Expression {
    pub at: Offset,
    pub node: Node,
}

pub enum Node {
    Null,
    Boolean(bool),
    Number(f64),
    String(String),
    This,
    Variable(String),
    /// `o.x`
    Member(Box<Expression>, String),
    /// `o[k]`
    Index(Box<Expression>, Box<Expression>),
    Object(Vec<(String, Role, Expression)>),
    Array(Vec<Expression>),
    Function(Box<Function>),
    Call(Box<Expression>, Vec<Expression>),
    New(Box<Expression>, Vec<Expression>),
    /// `-x`, `+x` and `~x` are parsed as `x * -1`, `x * 1` and `x ^ -1`.
    Unary(Unary, Box<Expression>),
    /// `a != b` is parsed as `!(a == b)`.
    Binary(Binary, Box<Expression>, Box<Expression>),
    /// `||` stops at an operand that is `true`, and `&&` at one that is `false`.
    Logical(bool, Box<Expression>, Box<Expression>),
    Conditional(Box<Expression>, Box<Expression>, Box<Expression>),
    /// `=`, or with an operator `+=` and its kin.
    Assign(Option<Binary>, Box<Expression>, Box<Expression>),
    /// `x++` is `x -= -1`, and gives the old number. `++x` is parsed as that assignment.
    Postfix(Box<Expression>, i32),
    Sequence(Vec<Expression>),
}

/// Whether the result of `operator` is a boolean.
pub fn is_test(operator: Binary) -> bool {
    !operator.is_numeric_or_string_binary_operator()
}
