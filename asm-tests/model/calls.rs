//! Random calls, sites that take words, and invalidation points; and what changes their targets.

use icpatch::{Error, Kind, Map, Reason, Validity};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

use crate::program::Program;

/// How many validity cells invalidation points rest on. They come after those of the objects.
const FACTS: usize = 3;

/// What an invalidation point has been told.
#[derive(Clone, Debug, Default)]
pub struct Point {
    /// The cells that it was last armed with, while they all hold.
    cells: Option<Vec<Validity>>,
    /// It could not be armed for lack of code space, and may or may not have been since.
    is_unsure: bool,
}

fn fact(number: usize) -> Validity {
    Validity(1000 + number as u64)
}

impl<M: TestMode> Program<'_, M> {
    /// Runs a call site, or a load that takes words, which is to choose `function`.
    pub fn check_choice(&self, site: &Site, words: [u64; 2], function: FunctionId) {
        let (rig, kind) = (&self.rig, site.kind);
        self.count("operation", if kind.is_call() { "call" } else { "word-load" });
        let found = rig.heap().look_up(kind, words, Wanted::Name(site.name));
        let (state, logged, mut returned_inline) = (rig.state(site), rig.events().len(), false);
        let reentered = self.with_user_code(&|| (), || {
            if kind.is_call() {
                returned_inline = rig.call(site, words, function);
            } else {
                let result = rig.run(site, [words[0], words[1], 0]);
                assert_eq!(result, rig.heap().word(Value::Function(function)), "{site:?}");
            }
        });
        let Some((map, case)) = found.filter(|_| !reentered && self.is_hit(logged, true)) else {
            return;
        };
        let is_inline = self.count_hit(site, state, case.action(), (map, words[1]));
        let returns = kind.is_call() && !site.style.is_tail && site.embedding != Embedding::Stub;
        assert!(!returns || returned_inline == is_inline, "{site:?} is inline: {is_inline}");
        if word_count(kind) > 0 && words[0] == rig.dialect.no_map {
            self.count_everywhere(if is_inline { "inline-word-none" } else { "word-none" });
        }
        if let icpatch::Action::Call(target) = case.action() {
            let gap = target.address().abs_diff(site.function.as_ref().unwrap().address());
            let names = [["stub-near", "inline-near"], ["stub-far", "inline-far"]];
            self.count_everywhere(names[usize::from(gap > 1 << 31)][usize::from(is_inline)]);
        }
    }

    /// Sites share their tokens, so their pairs often differ in one word or only in the name.
    pub fn choose_by_words(&self, site: &Site, number: usize, spread: usize) {
        let token =
            |spread: usize| self.rig.heap().token((number % 3 + self.below(spread)) % TOKENS);
        let words = match word_count(site.kind) {
            1 => [token(spread), self.value()],
            _ => [token(spread.min(3).div_ceil(2)), token(spread)],
        };
        let function = self.rig.heap().function(site.kind, words, site.name);
        self.check_choice(site, words, function);
    }

    pub fn redefine_token(&self) {
        let token = self.below(TOKENS);
        self.rig.change(|heap| heap.redefine_token(token));
    }

    /// Gives a function new code. Its callers are retargeted, or dropped as the old code is freed.
    pub fn recompile(&self) {
        if self.setup.strategy == icpatch::Strategy::Data {
            return;
        }
        let place = self.pick(&[None, None, Some(Distance::Near), Some(Distance::Far)]);
        let [old, new] = match self.rig.replace_code(self.below(MISSING + 1), place) {
            Err(Error::NotPlaced(Reason::CodeSpaceFull)) if self.setup.has_little_code_space() => {
                return;
            }
            other => other.unwrap(),
        };
        if self.one_in(2) && self.rig.free_code(old) {
            return;
        }
        let logged = self.rig.events().len();
        // SAFETY: all targets are alike.
        unsafe { self.rig.retarget(old, new) }.unwrap();
        if self.rig.events().len() > logged {
            self.count_everywhere("retargeted");
        }
        self.rig.free_code(old);
    }

    pub fn pass_point(&self, site: &Site, number: usize) {
        let Point { cells, is_unsure } = self.points[number].borrow().clone();
        let fires = self.rig.fires(site);
        assert!(is_unsure || fires == cells.is_none(), "{site:?} with {cells:?} fires: {fires}");
        self.count_everywhere(if fires { "point-fired" } else { "point-armed" });
        match self.below(10) {
            0 => self.end_fact(),
            1 => self.arm(site, number),
            2..6 if fires => self.arm(site, number),
            _ => {}
        }
    }

    fn arm(&self, site: &Site, number: usize) {
        let cells: Vec<_> = (0..self.below(3)).map(|_| fact(self.below(FACTS))).collect();
        let (ticket, is_stale) = (self.rig.ticket(), self.one_in(8));
        if is_stale {
            self.rig.invalidate_map(Map(0x999)).unwrap();
        }
        let armed = self.rig.arm(ticket, &[site.id], &cells);
        assert!(!is_stale || matches!(armed, Err(Reason::Stale | Reason::Gone)), "{armed:?}");
        let point = Point { cells: Some(cells), is_unsure: armed.is_err() };
        match armed {
            Ok(()) => *self.points[number].borrow_mut() = point,
            Err(Reason::CodeSpaceFull) => *self.points[number].borrow_mut() = point,
            Err(Reason::Stale) => assert!(is_stale),
            Err(why) => assert_eq!(why, Reason::Gone),
        }
    }

    pub fn end_fact(&self) {
        let cell = fact(self.below(FACTS));
        self.rig.invalidate(cell).unwrap();
        for point in &self.points {
            if point.borrow().cells.iter().flatten().any(|&it| it == cell) {
                self.count_everywhere("point-invalidated");
                point.take();
            }
        }
    }

    pub fn random_style(&self, kind: Kind) -> Style {
        use icpatch::Room::*;
        let rooms: &[&[_]] = match kind {
            _ if self.one_in(2) => &[&[]],
            _ if kind.is_call() => &[&[FarTarget], &[Immediate], &[Any]],
            Kind::KeyedStore if self.one_in(3) => &[&[Transition, OutOfLine]],
            Kind::KeyedStore => &[&[Append], &[Element], &[Field], &[Transition], &[Any], &[Any]],
            Kind::Store => {
                &[&[Field], &[OutOfLine], &[Transition], &[Transition, OutOfLine], &[Any]]
            }
            _ if self.one_in(2) => &[&[Any], &[Constant, Immediate], &[Inherited, OutOfLine]],
            _ => &[&[Field], &[OutOfLine], &[Constant], &[Inherited], &[Element], &[Immediate]],
        };
        let [is_tail, has_callee] = [3, 2].map(|odds| kind.is_call() && self.one_in(odds));
        Style { rooms: self.pick(rooms), is_tail, has_callee }
    }
}
