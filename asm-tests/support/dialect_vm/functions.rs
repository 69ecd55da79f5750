//! The addresses of functions. With no executable memory they are bare numbers, as those of an
//! interpreter's bytecode would be.

use icpatch::{Error, Strategy};

use super::{FunctionId, MISSING, Rig};
use crate::{Distance, TestMode};

impl<M: TestMode> Rig<M> {
    /// Gives each function near code, unless that has been done.
    pub fn compile_functions(&self) -> Result<(), Error> {
        while self.heap().code.len() <= MISSING {
            let address = self.new_code(Some(Distance::Near))?;
            self.heap().code.push(address);
        }
        Ok(())
    }

    fn new_code(&self, own_memory: Option<Distance>) -> Result<usize, Error> {
        if self.strategy() != Strategy::Data {
            return self.new_machine_code(own_memory);
        }
        let targets = &mut *self.targets.borrow_mut();
        targets.next_slot += 1;
        Ok(targets.next_slot)
    }

    /// Has lookups give new code for `function`. Gives the old and new addresses, of which the
    /// cache is yet to hear.
    pub fn replace_code(
        &self,
        function: FunctionId,
        own_memory: Option<Distance>,
    ) -> Result<[usize; 2], Error> {
        self.compile_functions()?;
        let new = self.new_code(own_memory)?;
        Ok([std::mem::replace(&mut self.heap().code[function], new), new])
    }

    /// Replaces the code of `function`, retargets its callers, and frees the old code.
    pub fn recompile(&self, function: FunctionId, own_memory: Option<Distance>) {
        let [old, new] = self.replace_code(function, own_memory).unwrap();
        // SAFETY: all targets are alike.
        unsafe { self.retarget(old, new) }.unwrap();
        self.free_code(old);
    }
}
