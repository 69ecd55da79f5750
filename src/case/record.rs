//! A case, lowered so that machine code, Rust and the collector can all act on it.

use super::{Action, Area, Case, Effect, Guard, Holder, Key, Kind, Layout, Map, Moves, Name, Op};
use super::{GuardSort, GuardWords, Packed, Reason, Reference, SecondGuard, Slot, Steps, Target};

/// In place of a site's `table_key`, for a case that is in no private table.
pub(crate) const ANY_SITE: u32 = 0;

/// What chooses among a site's cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Selector {
    /// The receiver's map, the first word, or with no guard the map that nothing has.
    pub(crate) map: Map,
    pub(crate) key: Key,
    /// The second word of a pair, or 0.
    pub(crate) second: u64,
    /// As [`Record::site`].
    pub(crate) site: u32,
}

impl Selector {
    #[inline]
    pub(crate) const fn name(&self) -> u64 {
        match self.key {
            Key::Name(Name(word)) => word,
            Key::Index => Record::ELEMENT,
        }
    }

    /// Odd, so that no two second words hash alike.
    pub(crate) const SECOND_FACTOR: u64 = 0xd6e8_feb8_6659_fd93;

    /// The one word that stands for a map, or for both words of a pair, in every hash.
    #[inline(always)]
    pub(crate) const fn hashed(map: Map, second: u64) -> u64 {
        map.0 ^ second.wrapping_mul(Self::SECOND_FACTOR)
    }
}

/// A checked case. Once published it never changes, so it cannot be read torn (rule 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) map: Map,
    /// For a constant, 1 if the property is absent.
    pub(crate) slot: u32,
    pub(crate) op: Op,
    pub(crate) second_guard: GuardSort,
    pub(crate) guard: Guard,
    pub(crate) tag: u8,
    pub(crate) name: u64,
    pub(crate) word: u64,
    pub(crate) second: u64,
    pub(crate) target: usize,
    /// In a private table, the `table_key` of the one site that it serves. Elsewhere [`ANY_SITE`].
    pub(crate) site: u32,
    pub(crate) guard_words: GuardWords,
}

impl Record {
    /// The `name` of an element's record. A property may have it too, so `op` is compared as well.
    pub(crate) const ELEMENT: u64 = u64::MAX;

    /// What an empty place points to, so that no reader tests for null. No site has its key, and
    /// no site that looks in a place can use its op.
    pub(crate) const NONE: Self = Self {
        map: Map(u64::MAX - 1),
        slot: 0,
        op: Op::Continue,
        second_guard: GuardSort::NONE,
        guard: Guard::None,
        tag: 0,
        name: u64::MAX - 1,
        word: 0,
        second: 0,
        target: 0,
        site: u32::MAX,
        guard_words: GuardWords::UNUSED,
    };

    /// Checks that the case makes sense at a site of `kind`, and that code can express it. Unless it
    /// `may_add`, two threads could each add a different property or element to one object (rule 8).
    #[inline]
    pub(crate) fn lower(
        layout: &Layout,
        kind: Kind,
        selector @ &Selector { map, key, second, site }: &Selector,
        case @ &Case { action, tag, .. }: &Case,
        may_add: bool,
    ) -> Result<Self, Reason> {
        let invalid = Reason::InvalidCase;
        let (op, word) = op_and_word(action, case.target.is_some())?;
        if op.is_indexed() && !layout.allows(Op::Element) {
            return Err(invalid("the layout has no elements"));
        } else if op.is_indexed() && !layout.allows(op) {
            return Err(invalid("the layout's elements have no capacity"));
        } else if op.is_indexed() != (key == Key::Index) {
            return Err(invalid("elements, and nothing else, are reached by index"));
        } else if !op.serves(kind) {
            return Err(invalid(mismatch(op, kind)));
        }
        let op = if op == Op::Append && !may_add { Op::Element } else { op };
        let target =
            if let Action::Call(it) = action { it.address } else { case.target.unwrap_or(0) };
        let (guard, name) = (kind.guard(), selector.name());
        let mut record =
            Self { map, op, guard, tag, name, word, second, target, site, ..Self::NONE }
                .checked(layout)?;
        let is_absent = matches!(action, Action::Absent(_));
        record.slot = action.slot().map_or(Ok(is_absent.into()), |it| flatten(layout, it))?;
        if let Steps::Slot(Holder::Receiver, area @ (Area::InObject | Area::Narrow), _) = op.steps()
            && (kind.writes() || layout.only_out_of_line)
            && layout.map.overlaps(record.slot, layout.format(area).width())
        {
            // C's cases are in-object unless they say otherwise, so this may be meant for an index.
            return Err(invalid(match kind.writes() {
                true => "a store to the map word",
                false => "an in-object field lies on the map word; should it be out of line?",
            }));
        } else if matches!(action, Action::Transition { .. }) && !may_add {
            return Err(Reason::Transition);
        } else if let Some(it) = case.second_guard {
            it.check(guard == Guard::Map && record.immediate(layout).is_none()).map_err(invalid)?;
            (record.second_guard, record.guard_words) = (it.sort, it.words);
        }
        Ok(record)
    }

    /// Checks words that have come from the VM, and takes a holder's tag off.
    #[inline]
    fn checked(mut self, layout: &Layout) -> Result<Self, Reason> {
        let invalid = Reason::InvalidCase;
        match self.op.reference(self.word) {
            Some(Reference::Holder(word)) => {
                self.word = layout.tag.untag(word).ok_or(invalid("the holder is not an object"))?;
            }
            Some(Reference::Map(map))
                if !layout.map.admits(map) || layout.immediate_with(map).is_some() =>
            {
                return Err(invalid("no object can have the new map"));
            }
            _ => {}
        }
        if self.guard == Guard::Map && !layout.map.admits(self.map) {
            Err(invalid("no object can have this map"))
        } else if self.op.needs_object() && self.immediate(layout).is_some() {
            Err(invalid("an immediate has no slots"))
        } else if self.called() == Some(0) {
            Err(invalid("the target is null"))
        } else {
            Ok(self)
        }
    }

    /// Which of the layout's immediates it is for, if any.
    #[inline]
    pub(crate) fn immediate(&self, layout: &Layout) -> Option<usize> {
        layout.immediate_with(self.map).filter(|_| self.guard == Guard::Map)
    }

    /// Its target, if it has one.
    #[inline]
    pub(crate) fn called(&self) -> Option<usize> {
        self.op.calls().then_some(self.target)
    }

    #[inline(always)]
    pub(crate) fn second_guard(&self) -> Option<SecondGuard> {
        let (sort, words) = (self.second_guard, self.guard_words);
        (sort != GuardSort::NONE).then_some(SecondGuard { sort, words })
    }

    /// Whether it is an own in-object field, and asks for nothing more.
    pub(crate) fn is_plain_field(&self) -> bool {
        self.op == Op::InObject && self.second_guard().is_none()
    }

    /// The word as the VM gave it.
    #[inline]
    fn reference(&self, layout: &Layout) -> Option<Reference> {
        self.op.reference(self.word).map(|reference| match reference {
            Reference::Holder(address) => Reference::Holder(address | layout.tag.bits),
            other => other,
        })
    }

    /// What its map, second word, name, word and target are to the VM, where it uses them.
    #[inline(always)]
    fn operands(&self, layout: &Layout) -> [Option<Reference>; 5] {
        let name = (!self.op.is_indexed()).then_some(Reference::Name(Name(self.name)));
        let first = match self.guard {
            Guard::Map => Some(Reference::Map(self.map)),
            Guard::Word | Guard::Pair => Some(Reference::Word(self.map.0)),
            Guard::None => None,
        };
        let second = (self.guard == Guard::Pair).then_some(Reference::Word(self.second));
        [first, second, name, self.reference(layout), self.called().map(Reference::Target)]
    }

    /// Gives `each` all that it holds of the VM's.
    #[inline(always)]
    pub(crate) fn each_reference(&self, layout: &Layout, mut each: impl FnMut(Reference)) {
        // A loop would keep the array in memory, and lose sight of what sort each word is.
        let [map, second, name, word, target] = self.operands(layout);
        map.map(&mut each);
        second.map(&mut each);
        name.map(&mut each);
        word.map(&mut each);
        target.map(&mut each);
    }

    /// The same case after a collection, unless part of it is dead.
    pub(crate) fn moved(self, layout: &Layout, moves: &Moves) -> Option<Self> {
        let now = |held: Option<Reference>, unused| held.map_or(Some(unused), |it| moves.now(it));
        let [map, second, name, word, target] = self.operands(layout);
        let moved = Self {
            map: Map(now(map, self.map.0)?),
            second: now(second, 0)?,
            name: now(name, self.name)?,
            word: now(word, 0)?,
            target: now(target, 0)? as usize,
            ..self
        };
        moved.checked(layout).ok()
    }

    /// The action that it was lowered from.
    pub(crate) fn action(&self, layout: &Layout) -> Action {
        let word = self.reference(layout).map_or(0, Reference::word);
        let (holder, area, effect) = match self.op.steps() {
            Steps::Constant if self.slot == 0 => return Action::Constant(word),
            Steps::Constant => return Action::Absent(word),
            Steps::Accessor | Steps::DirectAccessor => return Action::Accessor(word),
            Steps::Call => return Action::Call(Target::new(self.target).with_callee(word)),
            Steps::Continue => return Action::Continue,
            Steps::Slot(holder, area, effect) => (holder, area, effect),
        };
        let slot = match area {
            Area::InObject => Some(Slot::InObject(self.slot.into())),
            Area::Narrow => Some(Slot::Narrow(self.slot.into())),
            Area::OutOfLine => Some(Slot::OutOfLine(self.slot)),
            Area::Elements => None,
        };
        match (slot, holder, effect) {
            (_, _, Effect::Append) => Action::Append,
            (None, ..) => Action::Element,
            (Some(slot), Holder::Word, _) => Action::Inherited { holder: word, slot },
            (Some(slot), _, Effect::Access | Effect::Call) => Action::Field(slot),
            (Some(slot), _, Effect::Add) => Action::Transition { slot, map: Map(word) },
        }
    }

    /// Why a site of `kind` that has no room for this case cannot hold it inline.
    pub(crate) fn why_no_room(&self, kind: Kind) -> Reason {
        match self.op.steps() {
            _ if self.second_guard().is_some() => Reason::SecondGuard,
            Steps::Constant if self.slot == 0 => Reason::Constant,
            Steps::Constant => Reason::Absent,
            Steps::Accessor | Steps::DirectAccessor => Reason::Accessor,
            Steps::Call => Reason::FarTarget,
            Steps::Slot(_, _, Effect::Call) => Reason::FieldCall,
            Steps::Slot(Holder::Word, ..) => Reason::Inherited,
            Steps::Slot(_, _, Effect::Add) => Reason::Transition,
            Steps::Slot(_, _, Effect::Append) => Reason::Append,
            Steps::Slot(_, Area::Elements, _) | Steps::Continue => Reason::NoInlineForm,
            Steps::Slot(..) if kind.is_keyed() => Reason::KeyedByName,
            Steps::Slot(_, Area::Narrow, _) => Reason::Narrow,
            Steps::Slot(_, Area::OutOfLine, _) => Reason::NotInObject,
            Steps::Slot(_, Area::InObject, _) => Reason::NoInlineForm,
        }
    }

    /// The case in one word, if that can say all that there is to say of it.
    pub(crate) fn packed(&self) -> Option<Packed> {
        Packed::new(self.map, self.slot).filter(|_| self.is_plain_field() && self.tag == 0)
    }

    #[inline]
    pub(crate) const fn key(&self) -> Key {
        if self.op.is_indexed() { Key::Index } else { Key::Name(Name(self.name)) }
    }

    #[inline]
    pub(crate) const fn selector(&self) -> Selector {
        Selector { map: self.map, key: self.key(), second: self.second, site: self.site }
    }

    #[inline]
    pub(crate) fn matches(&self, selector: &Selector) -> bool {
        let Selector { map, second, site, key } = *selector;
        (self.map, self.name, self.second, self.site) == (map, selector.name(), second, site)
            && (self.name != Self::ELEMENT || self.key() == key)
    }
}

/// The op of an action, which `calls` a target that the case has beside it, and its word.
#[inline]
fn op_and_word(action: Action, calls: bool) -> Result<(Op, u64), Reason> {
    let area = match action.slot() {
        Some(Slot::InObject(_)) => Area::InObject,
        Some(Slot::Narrow(_)) => Area::Narrow,
        Some(Slot::OutOfLine(_)) => Area::OutOfLine,
        None => Area::Elements,
    };
    let read = if calls { Effect::Call } else { Effect::Access };
    let (steps, word) = match action {
        Action::Field(_) | Action::Element => (Steps::Slot(Holder::Receiver, area, read), 0),
        Action::Inherited { holder, .. } => (Steps::Slot(Holder::Word, area, read), holder),
        Action::Constant(word) | Action::Absent(word) => (Steps::Constant, word),
        Action::Accessor(word) if calls => (Steps::DirectAccessor, word),
        Action::Accessor(word) => (Steps::Accessor, word),
        Action::Transition { map, .. } => (Steps::Slot(Holder::Receiver, area, Effect::Add), map.0),
        Action::Append => (Steps::Slot(Holder::Receiver, area, Effect::Append), 0),
        Action::Call(target) => (Steps::Call, target.callee),
        Action::Continue => (Steps::Continue, 0),
        Action::Uncacheable(why) => return Err(Reason::Uncacheable(why)),
    };
    let op = Op::with(steps).filter(|&op| !calls || op.calls() && op != Op::Call);
    let why = "only an accessor, or a field that is not narrow, can be given a target";
    Ok((op.ok_or(Reason::InvalidCase(why))?, word))
}

/// Why `op` does not serve `kind`.
#[cold]
fn mismatch(op: Op, kind: Kind) -> &'static str {
    match op {
        _ if kind.is_call() && (op.is_accessor() || !op.calls()) => "a call site takes only calls",
        _ if kind == Kind::InvalidationPoint => "an invalidation point only continues",
        _ if op.is_accessor() => "an accessor at a site that takes two words",
        _ if op.calls() && !kind.is_call() => "a call's case at a site that calls nothing",
        Op::Continue => "the case of an invalidation point at another site",
        _ if !kind.is_access() => {
            "the site has no receiver, so give a constant or an inherited field"
        }
        _ if kind.writes() => "a load's case at a store",
        _ if kind.is_address() => "only an address that is to be written can add to an object",
        _ => "a store's case at a load",
    }
}

/// Checks that the slot is within a 32-bit displacement, with room for a tag and a header.
#[inline]
fn flatten(layout: &Layout, slot: Slot) -> Result<u32, Reason> {
    let invalid = Reason::InvalidCase;
    let in_object = |at: i64, area: Area| match i64::from(layout.format(area).width().bytes()) {
        8 if area == Area::Narrow => Err(invalid("the layout has no narrow fields")),
        size if at & (size - 1) != 0 => Err(invalid("the field is not aligned to its size")),
        size => Ok((at, at, i64::from(layout.object_size) - size)),
    };
    let (number, bytes, most): (i64, i64, i64) = match slot {
        Slot::InObject(at) => in_object(at, Area::InObject)?,
        Slot::Narrow(at) => in_object(at, Area::Narrow)?,
        Slot::OutOfLine(index) => {
            let storage = layout.out_of_line.as_ref();
            let storage = storage.ok_or(invalid("the layout has no out-of-line storage"))?;
            (index.into(), i64::from(index) * i64::from(storage.stride), i64::MAX)
        }
    };
    let fits = (0..1 << 30).contains(&bytes) && bytes <= most;
    if fits { Ok(number as u32) } else { Err(Reason::OutOfRange) }
}
