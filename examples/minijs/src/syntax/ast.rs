//! The subset, as a tree.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Offset;

/// A string's UTF-16 code units.
pub type Text = Vec<u16>;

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
    pub uses_this: bool,
    pub uses_arguments: bool,
    /// Each `x` of a `this.x = ...`. A constructor's objects get room for them.
    pub fields: BTreeSet<String>,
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
    Break,
    Continue,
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
    String(Text),
    This,
    Variable(String),
    /// `o.x`
    Member(Box<Expression>, String),
    /// `o[k]`
    Index(Box<Expression>, Box<Expression>),
    Object(Vec<(Text, Role, Expression)>),
    Array(Vec<Option<Expression>>),
    Function(Box<Function>),
    Call(Box<Expression>, Vec<Expression>),
    New(Box<Expression>, Vec<Expression>),
    Unary(Unary, Box<Expression>),
    Binary(Binary, Box<Expression>, Box<Expression>),
    /// `||` stops at a true operand, `&&` at a false one.
    Logical {
        stops_at: bool,
        left: Box<Expression>,
        right: Box<Expression>,
    },
    Conditional(Box<Expression>, Box<Expression>, Box<Expression>),
    /// `=`, or with an operator `+=` and its kin.
    Assign(Option<Binary>, Box<Expression>, Box<Expression>),
    /// `++` and `--`.
    Update {
        target: Box<Expression>,
        by: i8,
        prefix: bool,
    },
    Sequence(Vec<Expression>),
}

/// What an entry of an object literal defines.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    Value,
    Getter,
    Setter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unary {
    Not,
    Typeof,
    Void,
    Delete,
}

/// `-x`, `+x` and `~x` are parsed as `x * -1`, `x * 1` and `x ^ -1`, and `a != b` as `!(a == b)`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    StrictEqual,
    In,
    Instanceof,
}

impl Binary {
    /// Whether the result is a boolean.
    pub fn is_test(self) -> bool {
        self as u32 >= Self::Less as u32
    }

    /// Whether the operands are taken as 32-bit integers.
    pub fn is_bitwise(self) -> bool {
        !self.is_test() && self as u32 >= Self::And as u32
    }
}
