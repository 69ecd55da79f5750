//! Random calls, and sites that take words.

use test_support::TestMode;
use test_support::dialect_vm::*;

use crate::program::Program;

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
        if word_count(kind) > 0 && words[0] == rig.dialect.no_map {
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

    pub fn redefine_token(&self) {
        let token = self.below(TOKENS);
        self.rig.change(|heap| heap.redefine_token(token));
    }
}
