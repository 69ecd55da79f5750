//! A receiver for each sort of case, with the result that it must give.

use icpatch::{Kind, State};

use super::{Dialect, ObjectId, Property, Rig, Site, UNDEFINED, Value, Wanted, X};
use super::{Y, getter_result};
use crate::TestMode;

/// Each state that hits, and a number of maps that brings it about under the default limit.
pub const STATES: [(State, usize); 3] =
    [(State::Monomorphic, 1), (State::Polymorphic, 4), (State::Megamorphic, 6)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    InObject,
    OutOfLine,
    InheritedInObject,
    InheritedOutOfLine,
    Method,
    Absent,
    Accessor,
    AddInObject,
    AddOutOfLine,
    Element,
}

impl Sort {
    /// The sorts that a site of `kind` can meet in `dialect`.
    pub fn all(kind: Kind, dialect: &Dialect) -> Vec<Self> {
        let (inside, outside) = (dialect.in_object > 0, dialect.fields.is_some());
        let (store, load) = (kind.is_store(), !kind.is_store());
        let sorts = [
            (Self::InObject, inside),
            (Self::OutOfLine, outside),
            (Self::InheritedInObject, load && inside),
            (Self::InheritedOutOfLine, load && outside),
            (Self::Method, load),
            (Self::Absent, load),
            (Self::Accessor, true),
            (Self::AddInObject, store && inside),
            (Self::AddOutOfLine, store && outside),
            (Self::Element, kind.is_keyed() && dialect.elements.is_some()),
        ];
        sorts.into_iter().filter_map(|(sort, applies)| applies.then_some(sort)).collect()
    }

    pub fn adds(self) -> bool {
        matches!(self, Self::AddInObject | Self::AddOutOfLine)
    }
}

/// An object with a map of its own, on which the name `x`, or an index, is of a given sort.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub sort: Sort,
    pub object: ObjectId,
    pub wanted: Wanted,
    /// What a load gives. A store writes this too, in the end.
    value: Value,
}

impl<M: TestMode> Rig<M> {
    /// `count` subjects, of which the first and the fourth have the same slot.
    pub fn subjects(&self, sort: Sort, count: usize) -> Vec<Subject> {
        (0..count).map(|number| self.subject(sort, number)).collect()
    }

    pub fn subject(&self, sort: Sort, number: usize) -> Subject {
        let is_outside =
            matches!(sort, Sort::OutOfLine | Sort::InheritedOutOfLine | Sort::AddOutOfLine);
        let position = number % 3 + if is_outside { self.dialect.in_object } else { 0 };
        let others: Vec<_> = (Y..=position).map(|name| (name, Property::Data(777))).collect();
        let word = 0x1234_5678_0000 + 0x100 * sort as u64 + number as u64;
        let with_x = |property: Property| [&others[..], &[(X, property)]].concat();
        let (inherited, own) = match sort {
            Sort::InObject | Sort::OutOfLine => (vec![], with_x(Property::Data(word))),
            Sort::InheritedInObject | Sort::InheritedOutOfLine => {
                (with_x(Property::Data(word)), vec![])
            }
            Sort::Method => (with_x(Property::Method(number % 3)), vec![]),
            Sort::Accessor => (with_x(Property::Accessor(number % 3)), vec![]),
            _ => (vec![], others.clone()),
        };
        let object = self.child(self.object(&inherited), &own);
        let value = match sort {
            Sort::Method => Value::Function(number % 3),
            Sort::Accessor => Value::Word(getter_result(number % 3, object)),
            Sort::Absent => Value::Word(UNDEFINED),
            _ => Value::Word(word),
        };
        let mut wanted = Wanted::Name(X);
        if sort == Sort::Element {
            self.heap().set_elements(object, &[&[777; 3][..number % 3], &[word]].concat());
            wanted = Wanted::Index(number as i64 % 3);
        }
        Subject { sort, object, wanted, value }
    }

    /// Runs `site` once on `subject`, checks what it did, and undoes that.
    #[track_caller]
    pub fn exercise(&self, site: &Site, subject: &Subject) {
        let Subject { sort, object, wanted, value } = *subject;
        let context =
            || format!("{} {:?} {:?} {sort:?}", self.dialect.name, site.kind, site.embedding);
        let (receiver, word) = {
            let heap = self.heap();
            (heap.receiver(object), heap.word(value))
        };
        let barriers = self.host().barriers();
        let result = self.access(site, receiver, wanted, !word);
        if !site.kind.is_store() {
            return assert_eq!(result, word, "{}", context());
        }
        let mut heap = self.heap();
        if sort == Sort::Accessor {
            let call = heap.last_setter_call.take().map(|(_, object, value)| (object, value));
            assert_eq!(call, Some((object, !word)), "{}", context());
            return assert_eq!(self.host().barriers(), barriers, "{}", context());
        }
        assert_eq!(heap.load(object, wanted), Value::Word(!word), "{}", context());
        assert_eq!(self.host().barriers(), [barriers[0] + 1, receiver, !word], "{}", context());
        if sort.adds() {
            heap.edit(object, |contents| contents.delete(X));
        } else {
            heap.store(object, wanted, word);
        }
    }

    /// Exercises each subject until the site has had time to learn them all.
    #[track_caller]
    pub fn warm(&self, site: &Site, subjects: &[Subject]) {
        for subject in subjects.iter().chain(subjects) {
            self.exercise(site, subject);
        }
    }

    /// Exercises each subject, and checks that the miss handler was not reached.
    #[track_caller]
    pub fn assert_hits(&self, site: &Site, subjects: &[Subject]) {
        for subject in subjects {
            let before = self.host().slow_calls();
            let misses = self.misses(|| self.exercise(site, subject));
            assert!(
                misses == 0 && self.host().slow_calls() == before,
                "a warm site missed: {} {:?} {:?} {:?} {subject:?}: {:?}",
                self.dialect.name,
                site.kind,
                site.embedding,
                self.state(site),
                self.events().last().map(|event| event.kind.clone()),
            );
        }
    }

    /// Takes a fresh site through every state, and checks that each one hits. There must be more
    /// than four subjects.
    #[track_caller]
    pub fn walk_through_states(&self, site: &Site, subjects: &[Subject]) {
        for (state, count) in STATES {
            let subjects = if state == State::Megamorphic { subjects } else { &subjects[..count] };
            subjects.iter().for_each(|subject| self.exercise(site, subject));
            assert_eq!(self.state(site), state);
            self.assert_hits(site, subjects);
        }
        self.events().clear();
    }

    /// A subject of each sort that `kind` can meet, and further fields to make at least six.
    pub fn mixed_subjects(&self, kind: Kind) -> Vec<Subject> {
        let mut sorts = Sort::all(kind, &self.dialect);
        sorts.retain(|sort| !(M::IS_SHARED && sort.adds()));
        sorts.resize(sorts.len().max(5) + 1, sorts[0]);
        (0..).zip(sorts).map(|(number, sort)| self.subject(sort, number)).collect()
    }
}
