//! A site in machine code.

use icpatch::{Cache, Form, Function, Kind, Mode, Name, Position};

use super::{Site, Vm};

impl Site {
    pub(super) fn callable<M: Mode>(cache: &Cache<Vm, M>, kind: Kind, name: Name) -> Function {
        let template = cache.template(Form::callable(kind)).unwrap();
        cache.callable(&template, name, "code", Position::default()).unwrap()
    }
}
