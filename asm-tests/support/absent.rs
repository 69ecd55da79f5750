//! What stands in for `native`, and for each VM's `code`, where every site is a cell. A test that
//! asks for code here fails.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;

use icpatch::{Cache, Error, Host, Kind, Mode, Name, Reason, SiteId, Target};

use crate::dialect_vm::{Embedding, FunctionId, NameId, Rig, Site, Style};
use crate::{Distance, TestMode, atomic_vm, number_vm};

#[derive(Clone, Debug)]
pub struct Function(Infallible);

pub struct OwnMemory(Infallible);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub(crate) tests_tag: bool,
    none: Infallible,
}

#[rustfmt::skip]
impl Function {
    pub fn address(&self) -> usize { match self.0 {} }
    pub(crate) fn sites(&self) -> &[SiteId] { match self.0 {} }
    pub(crate) unsafe fn as_fn<F>(&self) -> F { match self.0 {} }
}

#[rustfmt::skip]
impl OwnMemory {
    pub(crate) fn address(&self) -> usize { match self.0 {} }
}

pub(crate) fn act_as_callee() {}

/// # Safety
/// There is no function to call it with.
pub unsafe fn free<H: Host<M>, M: Mode>(_: &Cache<H, M>, function: &Function) -> Result<(), Error> {
    match function.0 {}
}

impl Embedding {
    pub const EACH_WAY: [Self; 2] = Self::INLINE_CELLS;
    pub const SIMPLEST: Self = Self::INLINE_CELL;
}

#[rustfmt::skip]
impl<M: TestMode> Rig<M> {
    pub(crate) fn code_site(&self, _: Embedding, _: Kind, _: NameId, _: Style) -> Result<Site, Error> { Err(Error::NoExecutableMemory) }
    pub(crate) fn run_code(&self, _: &Site, _: [u64; 3]) -> u64 { unreachable!() }
    pub(crate) fn call_code(&self, _: &Site, _: [u64; 2], _: FunctionId) -> bool { unreachable!() }
    pub(crate) fn new_machine_code(&self, _: Option<Distance>) -> Result<usize, Error> { unreachable!() }
    pub fn free_code(&self, _: usize) -> bool { false }
}

#[rustfmt::skip]
impl atomic_vm::Site {
    pub(crate) fn arm<M: Mode>(&self, _: &Cache<atomic_vm::Vm, M>, _: impl FnOnce()) -> Result<(), Reason> { unreachable!() }
}

/// Methods have addresses and no code.
impl atomic_vm::Methods {
    pub fn install<M: Mode>(&self, _: &Cache<atomic_vm::Vm, M>) {
        self.near.store(0x1000, SeqCst);
    }

    pub(crate) fn enter(&self, target: Target) -> u64 {
        use atomic_vm::methods::{COUNT, SIZE};
        (COUNT + (target.address() - self.anchor()) / SIZE) as u64 + target.callee()
    }
}

#[rustfmt::skip]
impl number_vm::Site {
    pub(crate) fn callable<M: Mode>(_: &Cache<number_vm::Vm, M>, _: Kind, _: Name) -> Function { panic!("{}", Error::NoExecutableMemory) }
}
