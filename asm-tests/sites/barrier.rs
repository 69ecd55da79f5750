//! A store that hits runs the host's write barrier, unless its form says otherwise or there is none.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::{Exclusive, Form, Kind, Name, Options, Position};
use test_support::dialect_vm::*;
use test_support::number_vm;

#[test]
fn the_hosts_barrier_runs_at_each_hit_in_each_state() {
    for embedding in Embedding::EACH_WAY {
        for kind in [Kind::Store, Kind::KeyedStore] {
            let rig = Rig::new(V8);
            rig.host().lends_barrier.store(true, Relaxed);
            // This checks the barrier's count and its arguments after every store.
            rig.walk_through_states(
                &rig.site(embedding, kind, X),
                &rig.subjects(Sort::InObject, 6),
            );
        }
    }
}

#[test]
fn a_form_may_need_none() {
    let rig = Rig::new(V8);
    let template = rig.template(Form::callable(Kind::Store).without_write_barrier()).unwrap();
    let name = rig.heap().name(X);
    let site = Site::callable(
        rig.callable(&template, name, "f", Position::default()).unwrap(),
        Kind::Store,
    );
    let object = rig.object_with_x_at(0, 1);
    (2..6).for_each(|value| _ = rig.set(&site, object, value));
    assert_eq!(rig.host().barriers()[0], 1, "only the miss ran it");
}

#[test]
fn a_host_that_has_none_pays_nothing() {
    let cache = number_vm::Vm::open::<Exclusive>(number_vm::NARROW, Options::new());
    let listing = |form| {
        let function =
            cache.callable(&cache.template(form).unwrap(), Name(1), "f", Position::default());
        cache.site_listing(function.unwrap().sites()[0]).unwrap().to_string()
    };
    let form = Form::callable(Kind::Store);
    assert_eq!(listing(form.clone()), listing(form.without_write_barrier()));
}
