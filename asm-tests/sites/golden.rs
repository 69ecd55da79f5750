//! A site's bytes before and after its first patch. To regenerate the files in `golden/`:
//!
//! ```text
//! UPDATE_EXPECT=1 cargo test --test sites golden
//! ```

use std::fmt::Write;

use expect_test::expect_file;
use icpatch::Register::{RAX, RDI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Exclusive, Form, Kind, Options, Position, Shared, Sites};
use test_support::dialect_vm::*;
use test_support::{TestMode, eager};

fn describe<M: TestMode>(out: &mut String, dialect: Dialect, kind: Kind) {
    let rig = Rig::<M>::listening(dialect, Options::new().policy(eager()).code_limit(1 << 20));
    let sort = match kind.is_keyed() {
        true => Sort::Element,
        false => Sort::all(kind, &dialect)[0],
    };
    let subject = rig.subject(sort, 1);
    let (receiver, key, name) = {
        let heap = rig.heap();
        (heap.receiver(subject.object), heap.key(subject.wanted), heap.name(X))
    };
    let template = rig.template(Form::callable(kind).without_write_barrier()).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
    sites.emit(&mut asm, &template, name, Position::default());
    asm.emit(Instruction::with(Code::Retnq));
    let function = rig.install(asm.finish().unwrap(), sites).unwrap();
    // SAFETY: this is the callable form, which ignores any argument that it does not take.
    let run =
        || unsafe { function.as_fn::<extern "C" fn(u64, u64, u64) -> u64>()(receiver, key, 5) };

    let mode = if M::IS_SHARED { "shared" } else { "exclusive" };
    let before = rig.site_listing(function.sites()[0]).unwrap();
    assert_eq!([rig.misses(|| _ = run()), rig.misses(|| _ = run())], [1, 0]);
    let after = rig.site_listing(function.sites()[0]).unwrap();
    writeln!(out, "{kind:?}, {mode}").unwrap();
    for (before, after) in before.lines().iter().zip(after.lines()) {
        if before == after {
            writeln!(out, "  {before}").unwrap();
        } else {
            assert!(after.patchable().is_some(), "an unmarked instruction changed: {after}");
            writeln!(out, "- {before}\n+ {after}").unwrap();
        }
    }
    out.push('\n');
}

#[test]
fn golden_listings_of_each_layout_in_both_modes() {
    for dialect in DIALECTS {
        let mut out = String::from("Lines marked - are before the patch, and + after it.\n\n");
        let keyed = dialect.elements.map(|_| Kind::KeyedLoad);
        for kind in [Kind::Load, Kind::Store, Kind::Address].into_iter().chain(keyed) {
            describe::<Exclusive>(&mut out, dialect, kind);
        }
        describe::<Shared>(&mut out, dialect, Kind::Load);
        describe::<Shared>(&mut out, dialect, Kind::Store);
        expect_file![format!("golden/{}.txt", dialect.name)]
            .assert_eq(&format!("{}\n", out.trim_end()));
    }
}

#[test]
fn a_hit_is_a_check_a_branch_and_a_load() {
    let rig = Rig::new(Dialect { map_offset: 4, ..PLAIN });
    let template = rig.template(Form::load(RDI, RAX)).unwrap();
    assert_eq!((template.bytes().len(), template.alignment()), (20, 1));
    assert_eq!(Rig::new(PLAIN).template(Form::load(RDI, RAX)).unwrap().bytes().len(), 19);
}

#[test]
fn rule_6_every_field_of_a_shared_site_lies_in_one_aligned_word() {
    for dialect in DIALECTS {
        let rig = Rig::<Shared>::listening(dialect, Options::new().code_limit(1 << 20));
        for kind in KINDS {
            let site = rig.site(Embedding::INLINE, kind, X);
            let listing = rig.site_listing(site.id()).unwrap();
            let mut fields = 0;
            for line in listing.lines() {
                let Some(field) = line.patchable() else { continue };
                let start = listing.address() + line.offset() + field.start;
                assert!(start % 8 + field.len() <= 8, "{}\n{listing}", dialect.name);
                fields += 1;
            }
            assert!(fields >= 1);
        }
    }
}
