//! The words of things that a collector moves. Freed words are the first to be used again.

use fastrand::Rng;
use rustc_hash::FxHashMap;

pub struct Words {
    by_id: Vec<Option<u64>>,
    by_word: FxHashMap<u64, usize>,
    free: Vec<u64>,
    free_ids: Vec<usize>,
    minted: u64,
    base: u64,
    step: u64,
    odd: u64,
}

impl Words {
    /// Words come in pairs, `step` apart, whose two halves differ by `odd`. With a high bit there,
    /// code that compares too few bits takes one for the other.
    pub fn new(base: u64, step: u64, odd: u64) -> Self {
        let (by_id, by_word, free, free_ids) = Default::default();
        Self { by_id, by_word, free, free_ids, minted: 0, base, step, odd }
    }

    fn unused(&mut self) -> u64 {
        self.free.pop().unwrap_or_else(|| {
            let number = self.minted;
            self.minted += 1;
            self.base.wrapping_add(number / 2 * self.step + number % 2 * self.odd)
        })
    }

    /// Gives a new thing a word, and returns its id.
    pub fn add(&mut self) -> usize {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.by_id.push(None);
            self.by_id.len() - 1
        });
        let word = self.unused();
        self.by_id[id] = Some(word);
        self.by_word.insert(word, id);
        id
    }

    pub fn remove(&mut self, id: usize) {
        let word = self.by_id[id].take().expect("a live id");
        self.by_word.remove(&word);
        self.free.push(word);
        self.free_ids.push(id);
    }

    pub fn word(&self, id: usize) -> u64 {
        self.by_id[id].expect("a live id")
    }

    pub fn id(&self, word: u64) -> Option<usize> {
        self.by_word.get(&word).copied()
    }

    pub fn ids(&self) -> Vec<usize> {
        (0..self.by_id.len()).filter(|&id| self.by_id[id].is_some()).collect()
    }

    /// Moves about `percent` of the things, each to the word that another has just left or to a
    /// free one. Gives the old and new words.
    pub fn shuffle(&mut self, rng: &mut Rng, percent: u8) -> Vec<(u64, u64)> {
        let mut ids = self.ids();
        ids.retain(|_| rng.u8(..100) < percent);
        rng.shuffle(&mut ids);
        let mut vacant = self.unused();
        let mut moves = Vec::new();
        for id in ids {
            let old = self.by_id[id].replace(vacant).expect("a live id");
            self.by_word.remove(&old);
            self.by_word.insert(vacant, id);
            moves.push((old, vacant));
            vacant = old;
        }
        self.free.push(vacant);
        moves
    }
}
