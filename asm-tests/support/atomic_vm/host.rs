//! The host that looks things up in the heap.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use icpatch::{Access, Cache, Call, Case, Host, Key, Kind, Lookup, Map, Mode, Name, Target};

use super::{ELEMENT, FIELD, FIELD_CALL, GETTER, Heap, Object, Vm, is_guardless, shape_of};

thread_local! {
    /// Runs once, when this thread's next lookup has found its case.
    pub static AFTER_LOOKUP: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

impl Heap {
    /// An object that a site's [operands](Self::operands) stand for.
    fn subject(&self, kind: Kind, [first, second]: [u64; 2]) -> &Object {
        match kind {
            Kind::WordLoad | Kind::WordCall | Kind::PairLoad | Kind::PairCall => {
                self.object(0, shape_of(Map(first | second)))
            }
            _ if is_guardless(kind) => self.object(0, 0),
            _ => self.untag(first),
        }
    }
}

// SAFETY: the layout is `Object`'s, objects never move or die, and each case is right until its
// shape changes or its method is replaced. A shape's old slots stay in use, so rule 8 holds.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        let key = if let Key::Name(Name(key)) = lookup.key() { key } else { ELEMENT };
        let case = self.case(self.subject(lookup.kind(), lookup.words()).shape(), key);
        AFTER_LOOKUP.take().into_iter().for_each(|hook| hook());
        case
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        (self.user_code)();
        let (object, key) = (self.subject(access.kind(), access.words()), access.key_word());
        if key == GETTER {
            return self.methods.enter(self.target(object.shape(), key));
        }
        let version = self.version(object.shape());
        if let Some(value) = access.value() {
            object.slots[Heap::slot(object.shape(), key, version)].store(value, SeqCst);
        }
        if access.kind().is_address() {
            return self.field(object, key, version).as_ptr() as u64;
        }
        self.value(object, key, version)
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        (self.user_code)();
        let object = self.untag(call.receiver());
        let Some(at) = call.accessor().checked_sub(1) else {
            return self.methods.enter(self.target(object.shape(), GETTER));
        };
        let slot = &object.slots[at as usize];
        call.value().inspect(|&value| slot.store(value, SeqCst));
        slot.load(SeqCst)
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access<'_>) -> Target {
        (self.user_code)();
        let (object, key) = (self.subject(access.kind(), access.words()), access.key_word());
        let target = self.target(object.shape(), key);
        if key == FIELD_CALL { target.with_callee(self.value(object, FIELD, 0)) } else { target }
    }
}
