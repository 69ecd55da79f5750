//! Forks, locked-down hosts and emulators, against the real kernel. Only children are restricted.

mod emulators;
mod fork;
mod fork_handlers;
mod freed_code;
mod locked_down;
mod reserved;

use icpatch::trace::Ring;
use icpatch::{Cache, Error, Exclusive, Kind, Mode, Shared, Strategy, Validity};
use test_support::atomic_vm::{FIELD, METHOD, ROVING, Site, Style, Vm};
use test_support::{Mapping, TestMode, logged, mappings};

/// A cache and its log.
type Opened<M> = Result<(Cache<Vm, M>, Ring), Error>;

fn open<M: TestMode>(strategy: Strategy) -> Opened<M> {
    let (options, log) = logged();
    Ok((Vm::new(Style::Narrow).open(options.strategy(strategy))?, log))
}

fn exclusive(strategy: Strategy) -> Opened<Exclusive> {
    open(strategy)
}

fn shared(strategy: Strategy) -> Opened<Shared> {
    open(strategy)
}

/// Takes new sites through every state and an invalidation, and checks that each stops missing.
fn exercise<M: Mode>(cache: &Cache<Vm, M>, log: &Ring) {
    for (kind, key) in [(Kind::Load, ROVING), (Kind::Store, FIELD), (Kind::KeyedLoad, METHOD)] {
        let site: Site = match cache.strategy() {
            Strategy::Data => Site::cell(kind, key),
            _ => Site::code(cache, kind, key).unwrap(),
        };
        for shapes in [&[0][..], &[0, 1, 2], &[0, 1, 2, 3, 4, 5]] {
            site.settles(cache, log, shapes, key);
            change(cache, 0);
            site.settles(cache, log, shapes, key);
        }
    }
    let is_both = |it: &Mapping| it.name.contains("icpatch") && it.mode.starts_with("rwx");
    assert_eq!(mappings().into_iter().find(is_both), None);
}

fn change<M: Mode>(cache: &Cache<Vm, M>, shape: usize) {
    cache.host().change(shape, || cache.invalidate(Validity(shape as u64)).unwrap());
}
