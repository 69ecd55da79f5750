//! Random calls, and sites that take words.

use icpatch::{Error, Reason};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

use crate::program::Program;

impl<M: TestMode> Program<'_, M> {
    /// Runs a call site, or a load that takes words, which is to choose `function`.
    pub fn check_choice(&self, site: &Site, words: [u64; 2], function: FunctionId) {
        let (rig, kind) = (&self.rig, site.kind);
        self.count("operation", if kind.is_call() { "call" } else { "word-load" });
        let found = rig.heap().look_up(kind, words, Wanted::Name(site.name));
        let (state, tag) = (rig.state(site), rig.heap().tag(kind, words, Wanted::Name(site.name)));
        if let Some((map, case)) = &found {
            self.check_first_case(site, (*map, words[1]), case.action(), tag);
        }
        let (logged, [_, performs]) = (rig.events().len(), rig.host().slow_calls());
        let mut returned_inline = false;
        let reentered = self.with_user_code(&|| (), || {
            if kind.is_call() {
                returned_inline = rig.call(site, words, function);
            } else {
                let result = rig.run(site, [words[0], words[1], 0]);
                assert_eq!(result, rig.heap().word(Value::Function(function)), "{site:?}");
            }
        });
        self.check_answer(site, found.as_ref().map(|it| it.1.action()), tag, performs);
        let Some((map, case)) = found.filter(|_| !reentered && self.is_hit(logged, true)) else {
            return;
        };
        let is_inline = self.count_hit(site, state, case.action(), (map, words[1]));
        if word_count(kind) > 0 && words[0] == rig.dialect.no_map {
            assert!(!(is_inline && site.embedding.is_cell()), "{site:?} has an empty guard");
            self.count_everywhere(if is_inline { "inline-word-none" } else { "word-none" });
        }
        if !site.embedding.is_cell() {
            self.check_hit_in_code(site, case.action(), is_inline, returned_inline);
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

    /// Gives a function new code. Its callers are retargeted, or dropped as the old code is freed.
    pub fn recompile(&self) {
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

    pub fn redefine_token(&self) {
        let token = self.below(TOKENS);
        self.rig.change(|heap| heap.redefine_token(token));
    }
}
