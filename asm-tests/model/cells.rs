//! What only inline cells have: a first case or a row that the VM can read, answers, and moves.

use icpatch::{Action, CaseKind, Map, Width};
use test_support::dialect_vm::*;
use test_support::{Entry, TestMode};

use crate::coverage::{case_name, kind_name};
use crate::program::{OBJECTS, Program};

pub fn entry_name(entry: Entry) -> &'static str {
    match entry {
        Entry::FieldFirst => "field-first",
        Entry::FieldLast => "field-last",
    }
}

fn case_kind(action: Action) -> Option<CaseKind> {
    Some(match action {
        Action::Field(_) => CaseKind::Field,
        Action::Inherited { .. } => CaseKind::Inherited,
        Action::Constant(_) => CaseKind::Constant,
        Action::Absent(_) => CaseKind::Absent,
        Action::Accessor(_) => CaseKind::Accessor,
        Action::Transition { .. } => CaseKind::Transition,
        Action::Element | Action::Append => CaseKind::Element,
        Action::Call(_) => CaseKind::Call,
        _ => return None,
    })
}

impl<M: TestMode> Program<'_, M> {
    pub fn any_inline_cell(&self) -> Embedding {
        self.pick(&Embedding::INLINE_CELLS)
    }

    /// Reads a cell as generated code would. It must hold the true case if feedback says that it
    /// does, and otherwise none. Its row may lack the case, but never has a false one.
    pub fn check_first_case(&self, site: &Site, (map, key): (Map, u64), action: Action, tag: u8) {
        let dialect = self.rig.dialect;
        if !site.embedding.is_cell() {
            return;
        }
        let cached = self.cached_case(site, (map, key));
        assert!(cached.as_ref().is_none_or(|it| it.tag == tag), "{site:?} {cached:x?} {tag:x}");
        if site.kind.is_keyed() && dialect.index_of(key).is_none() {
            return;
        }
        // Without the VM's promise, only the host of a shared cache appends.
        let action =
            if !self.setup.may_add && action == Action::Append { Action::Element } else { action };
        let cell = site.inline_cell();
        let first = dialect.first_case((&cell, site.kind), (map, key));
        let expected =
            cached.filter(|it| it.inline).map(|_| (dialect.as_first_case(site.kind, action), tag));
        assert_eq!(first, expected, "{} {site:?} {cell:x?}", dialect.name);
        let width = if dialect.map_width == Width::Bits32 { "32" } else { "64" };
        if let Some(found) = dialect.case_in_row((&cell, site.kind), (map, key)) {
            let expected = (action, tag);
            assert_eq!((first, found), (None, expected), "{} {site:?} {cell:x?}", dialect.name);
            let (state, mut coverage) = (self.rig.state(site), self.coverage.borrow_mut());
            coverage.count_in(kind_name(site.kind), "row", state.as_str());
            coverage.count_in("row", width, case_name(action));
            coverage.count_everywhere("row", dialect.name, M::IS_SHARED);
        }
        if first.is_some() {
            let mut coverage = self.coverage.borrow_mut();
            coverage.count_in("first-case", width, case_name(action));
            coverage.count_in("first-case", width, kind_name(site.kind));
            coverage.count_everywhere("first-case", dialect.name, M::IS_SHARED);
        }
    }

    /// Checks what the cell's last run said of its case, which was `action` when it began.
    pub fn check_answer(&self, site: &Site, action: Option<Action>, tag: u8, performs_before: u64) {
        let Some(answer) = site.answer() else { return };
        let is_hosts = match answer.case() {
            // Its user code may have done slow accesses of its own.
            Some(CaseKind::Accessor) => false,
            _ => self.rig.host().slow_calls()[1] > performs_before,
        };
        let expected = if is_hosts { (None, 0) } else { (action.and_then(case_kind), tag) };
        assert_eq!((answer.case(), answer.tag()), expected, "{site:?} {action:x?}");
        if let Some(action) = action.filter(|_| answer.tag() != 0) {
            let state = self.rig.state(site);
            self.coverage.borrow_mut().count_in("tagged", state.as_str(), case_name(action));
        }
    }

    /// A random site that is an inline cell. It may be running, and waiting for this user code.
    fn with_inline_cell(&self, act: impl FnOnce(&Site, usize)) {
        let (start, count) = (self.below(self.sites.len()), self.sites.len());
        let is_cell = |&number: &usize| {
            self.sites[number].borrow().as_ref().is_some_and(|it| it.embedding.is_cell())
        };
        let mut cells = (start..start + count).map(|at| at % count).filter(is_cell);
        let is_running = |number: &usize| self.running.borrow().contains(number);
        if let Some(number) = cells.clone().find(is_running).or(cells.next()) {
            act(self.sites[number].borrow().as_ref().unwrap(), number);
        }
    }

    pub fn move_cell(&self) {
        self.with_inline_cell(|site, number| {
            let is_stale = self.rig.move_cell(site, || match self.below(6) {
                0 | 1 => self.collect(self.below(OBJECTS)),
                2 => self.clear(number),
                3 => self.recompile(),
                4 => self.rig.end_grace_period(),
                _ => {}
            });
            self.count_cell(if is_stale { "stale-copy" } else { "moved-cell" }, site, number);
        });
    }

    pub fn make_cell_cold(&self) {
        self.with_inline_cell(|site, number| {
            self.count_cell("freed-cell", site, number);
            self.rig.make_cold(site);
        });
    }

    fn count_cell(&self, what: &'static str, site: &Site, number: usize) {
        if !site.is_cold() {
            self.count_everywhere(what);
            self.count(what, kind_name(site.kind));
            if self.running.borrow().contains(&number) {
                self.count(what, "running");
            }
        }
    }
}
