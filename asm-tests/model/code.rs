//! What only machine code has: its embeddings, its targets, its space, and invalidation points.

use fastrand::Rng;
use icpatch::{Action, Error, Kind, Map, Reason, Sites, Strategy, Validity};
use test_support::dialect_vm::*;
use test_support::{Distance, Registers, TestMode};

use crate::program::{Program, SITE_NAMES};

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

pub fn strategy(shared: bool, rng: &mut Rng) -> Strategy {
    match rng.u8(..12) {
        0 => Strategy::Data,
        1..4 if !shared => Strategy::Protect,
        _ => Strategy::Dual,
    }
}

impl<M: TestMode> Program<'_, M> {
    /// A site of `kind` or an invalidation point, in machine code. If code space runs out, it is a
    /// cell that does an `access`.
    pub fn any_site(&self, kind: Kind, access: Kind) -> Site {
        let kind = if self.one_in(28) { Kind::InvalidationPoint } else { kind };
        let style = self.random_style(kind);
        let own_memory = self.one_in(4).then(|| self.pick(&[Distance::Near, Distance::Far]));
        let embedding = match self.below(8) {
            0 if kind != Kind::InvalidationPoint => Embedding::Stub,
            1..3 if kind != Kind::InvalidationPoint => {
                Embedding::SlowPath { offers: self.one_in(2), own_memory }
            }
            _ => {
                let registers = Registers::random(kind, &mut self.rng.borrow_mut());
                Embedding::Inline { registers, own_memory }
            }
        };
        let name = self.below(SITE_NAMES);
        match self.rig.try_styled(embedding, kind, name, style) {
            Err(Error::NotPlaced(Reason::CodeSpaceFull)) if self.setup.has_little_code_space() => {
                self.rig.site(self.any_inline_cell(), access, name)
            }
            other => other.unwrap(),
        }
    }

    pub fn check_hit_in_code(
        &self,
        site: &Site,
        action: Action,
        is_inline: bool,
        returned_inline: bool,
    ) {
        let returns =
            site.kind.is_call() && !site.style.is_tail && site.embedding != Embedding::Stub;
        let ends_with_call = is_inline || self.is_routed(site);
        assert!(!returns || returned_inline == ends_with_call, "{site:?} is inline: {is_inline}");
        if let Action::Call(target) = action {
            let gap = target.address().abs_diff(site.function.as_ref().unwrap().address());
            let names = [["stub-near", "inline-near"], ["stub-far", "inline-far"]];
            self.count_everywhere(names[usize::from(gap > 1 << 31)][usize::from(is_inline)]);
        }
    }

    pub fn is_routed(&self, site: &Site) -> bool {
        self.setup.own_stubs.is_some() && !site.embedding.is_cell() && self.rig.is_routed(site)
    }

    pub fn fill_code_space(&self) {
        while self.rig.install(vec![0xC3; 48], Sites::new("ballast")).is_ok() {}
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
        let armed = self.rig.arm(ticket, &[site.id()], &cells);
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

    fn random_style(&self, kind: Kind) -> Style {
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
