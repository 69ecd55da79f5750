//! What a cache says on a target that has no machine code.

use icpatch::Strategy::{Data, Dual, Protect};
use icpatch::{Error, EventKind, Exclusive, Options, Shared};
use test_support::TestMode;
use test_support::dialect_vm::{Rig, V8, Vm};

const TARGET: &str = env!("ICPATCH_TARGET");

#[test]
fn auto_picks_cells_and_names_the_target_as_the_reason() {
    fn check<M: TestMode>() {
        let rig = Rig::<M>::listening(V8, Options::new());
        let (passed_over, reasons): (Vec<_>, Vec<_>) = rig.fallbacks().unzip();
        assert_eq!((rig.strategy(), passed_over), (Data, vec![Dual, Protect]));
        assert!(reasons.iter().all(|reason| reason.contains(TARGET)), "{reasons:?}");
        let logged = rig.take_events().into_iter().map(|event| match event {
            EventKind::Fallback { from, to, reason, .. } => (from, to, reason.to_string()),
            other => panic!("{other:?}"),
        });
        let expected = [(Dual, Protect, reasons[0].into()), (Protect, Data, reasons[1].into())];
        assert_eq!(logged.collect::<Vec<_>>(), expected);
    }
    assert!(TARGET.starts_with(std::env::consts::ARCH));
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn a_strategy_asked_for_by_name_does_not_fall_back() {
    let open = |it| Exclusive::open(V8.layout(), Vm::new(V8), Options::new().strategy(it));
    assert_eq!(open(Data).unwrap().fallbacks().count(), 0);
    for asked in [Dual, Protect] {
        let error = open(asked).unwrap_err();
        assert!(matches!(error, Error::Unavailable { strategy, .. } if strategy == asked));
        assert!(error.to_string().contains(TARGET), "{error}");
    }
}
