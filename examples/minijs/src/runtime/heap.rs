//! Bump allocation, and a copying collector that moves objects and maps alike.

use std::cell::Cell;
use std::ops::Range;
use std::{io, mem};

use super::maps::{Map, Maps, NULL_PROTOTYPE_MAP, STRING_MAP};
use super::value::{Header, STRING_LENGTH, Type, Value, copy_cells, reserve_memory, string_size};
use super::vm::Vm;

const SPACE_BYTES: u64 = 1 << 30;
/// How much a script may allocate between collections, at least.
const MIN_BUDGET: u64 = 4 << 20;
/// Under stress, this many collections come one per safepoint. Later ones thin out, so that long
/// scripts still finish.
const DENSE_COLLECTIONS: u32 = 500;

pub struct Heap {
    /// The next free byte.
    pub top: Cell<u64>,
    /// The next safepoint collects once `top` is here.
    pub limit: Cell<u64>,
    /// Two spaces that take turns, and then one for names.
    base: u64,
    names_top: Cell<u64>,
    collections: Cell<u32>,
    stress: bool,
}

impl Heap {
    pub fn new(stress: bool) -> io::Result<Self> {
        let base = reserve_memory(3 * SPACE_BYTES as usize)?;
        let (top, names_top) = (Cell::new(base), Cell::new(base + 2 * SPACE_BYTES));
        let limit = Cell::new(base + if stress { 0 } else { MIN_BUDGET });
        Ok(Self { top, limit, base, names_top, collections: Cell::new(0), stress })
    }

    /// The start of the space in use.
    fn start(&self) -> u64 {
        self.base + u64::from(self.collections.get() % 2) * SPACE_BYTES
    }

    fn budget(&self, live: u64) -> u64 {
        let normal = MIN_BUDGET.max(2 * live).min(SPACE_BYTES - live);
        match self.collections.get().checked_sub(DENSE_COLLECTIONS) {
            _ if !self.stress => normal,
            None => 0,
            Some(later) => normal.min((64.0 * 1.03_f64.powf(later.into())) as u64),
        }
    }
}

impl Vm {
    /// The caller fills in every word before the next safepoint.
    pub fn allocate(&self, words: usize) -> Value {
        self.bump(&self.heap.top, self.heap.start(), words)
    }

    #[inline]
    fn bump(&self, top: &Cell<u64>, start: u64, words: usize) -> Value {
        let address = top.replace(top.get() + words as u64 * 8);
        if top.get() - start > SPACE_BYTES {
            self.fail("RangeError: out of memory");
        }
        Value(address)
    }

    pub fn new_with_header(&self, header: Header) -> Value {
        let object = self.allocate(header.words.into());
        object.set_header(header);
        object.words(header.words.into())[1..].iter().for_each(|word| word.set(Value::NONE));
        object
    }

    /// A block that starts with `items`, and has holes in its other slots.
    pub fn new_block(&self, slots: usize, items: &[Cell<Value>]) -> Value {
        let block = self.allocate(1 + slots);
        block.set_header(Header { map: slots as u32, ty: Type::Block, words: 0 });
        let (front, back) = block.words(1 + slots)[1..].split_at(items.len());
        copy_cells(front, items);
        back.iter().for_each(|slot| slot.set(Value::HOLE));
        block
    }

    /// The concatenation of `parts`.
    pub fn new_string(&self, parts: &[&[Cell<u16>]]) -> Value {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let string = self.allocate(string_size(length));
        let mut rest = start_string(string, Type::String, length);
        for part in parts {
            copy_cells(rest, part);
            rest = &rest[part.len()..];
        }
        string
    }

    /// The one name with these code units.
    pub fn intern(&self, units: &[u16]) -> Value {
        if let Some(&name) = self.interned.borrow().get(units) {
            return name;
        }
        let Heap { names_top, base, .. } = &self.heap;
        let name = self.bump(names_top, base + 2 * SPACE_BYTES, string_size(units.len()));
        let room = start_string(name, Type::Name, units.len());
        room.iter().zip(units).for_each(|(to, unit)| to.set(*unit));
        self.interned.borrow_mut().insert(units.to_vec(), name);
        name
    }

    /// Collects if it is time to, and returns where `value` is afterwards.
    #[inline]
    pub fn safepoint(&self, mut value: Value) -> Value {
        if self.heap.top.get() >= self.heap.limit.get() {
            self.keeping(&mut value, || self.collect());
        }
        value
    }

    /// Keeps `value` alive and up to date while `run` runs.
    pub fn keeping<T>(&self, value: &mut Value, run: impl FnOnce() -> T) -> T {
        self.kept.borrow_mut().push(*value);
        let result = run();
        *value = self.kept.borrow_mut().pop().expect("pushes and pops pair up");
        result
    }

    #[cold]
    pub fn collect(&self) {
        let heap = &self.heap;
        let from = heap.start()..heap.top.get();
        heap.collections.update(|count| count + 1);
        let old_maps = self.maps.take();
        let mut moves = Moves {
            from: from.clone(),
            start: heap.start(),
            top: heap.start(),
            map_moves: vec![None; old_maps.0.len()],
            old_maps,
            maps: Maps::default(),
        };
        moves.copy_map(STRING_MAP);
        moves.copy_map(NULL_PROTOTYPE_MAP);
        if heap.stress {
            // Maps are found in much the same order each time. Padding makes them trade places.
            moves.maps.0.resize_with(2 + heap.collections.get() as usize % 3, Map::default);
        }
        // The unused part of the stack must not keep pointers that this collection leaves stale.
        let (used, unused) = self.words.split_at(self.stack_top());
        used.iter().for_each(|word| word.set(moves.copy(word.get())));
        unused[..self.take_high_water() - used.len()].iter().for_each(|w| w.set(Value::NONE));
        self.kept.borrow_mut().iter_mut().for_each(|value| *value = moves.copy(*value));
        moves.scan();

        let live = moves.top - moves.start;
        heap.top.set(moves.top);
        heap.limit.set(moves.top + heap.budget(live));
        self.maps.replace(mem::take(&mut moves.maps));
        self.caches_follow(&moves);
        if heap.stress {
            // A stale pointer now finds an object whose map does not exist.
            let poison = Value(u64::from_ne_bytes([Type::Object as u8; 8]));
            let old = Value(from.start).words((from.end - from.start) as usize / 8);
            old.iter().for_each(|word| word.set(poison));
        }
        if live > SPACE_BYTES / 4 * 3 {
            self.fail("RangeError: out of memory");
        }
    }
}

/// Makes new words a string, and returns its units for the caller to fill in.
fn start_string(string: Value, ty: Type, length: usize) -> &'static [Cell<u16>] {
    string.set_header(Header { map: STRING_MAP, ty, words: 0 });
    string.word(STRING_LENGTH).set(Value(length as u64));
    string.units()
}

/// One collection, by Cheney's algorithm. Afterwards it knows where everything went.
pub struct Moves {
    from: Range<u64>,
    start: u64,
    top: u64,
    old_maps: Maps,
    maps: Maps,
    map_moves: Vec<Option<u32>>,
}

impl Moves {
    /// Where `value` is now, or `None` if it has not been reached.
    pub fn value(&self, value: Value) -> Option<Value> {
        // This lets through numbers, names and addresses of code.
        if !self.from.contains(&value.0) {
            return Some(value);
        }
        value.is(Type::Moved).then(|| Value(self.start + u64::from(value.map())))
    }

    /// Where `map` is now, or `None` if it has not been reached.
    pub fn map(&self, map: u32) -> Option<u32> {
        self.map_moves[map as usize]
    }

    #[inline]
    fn copy(&mut self, value: Value) -> Value {
        self.value(value).unwrap_or_else(|| {
            let (copy, size) = (self.top, value.size());
            copy_cells(Value(copy).words(size), value.words(size));
            self.top += size as u64 * 8;
            let map = (copy - self.start) as u32;
            value.set_header(Header { map, ty: Type::Moved, words: 0 });
            Value(copy)
        })
    }

    fn copy_map(&mut self, map: u32) -> u32 {
        *self.map_moves[map as usize]
            .get_or_insert_with(|| self.maps.push(mem::take(&mut self.old_maps[map])))
    }

    /// Copies all that the copies so far refer to.
    fn scan(&mut self) {
        let (mut next, mut next_map): (u64, u32) = (self.start, 0);
        while next < self.top || (next_map as usize) < self.maps.0.len() {
            while next < self.top {
                let thing = Value(next);
                let words = thing.words(thing.size());
                next += words.len() as u64 * 8;
                match thing.header().ty {
                    Type::String => continue,
                    Type::Block => {}
                    _ => thing.set_map(self.copy_map(thing.map())),
                }
                words[1..].iter().for_each(|word| word.set(self.copy(word.get())));
            }
            while (next_map as usize) < self.maps.0.len() {
                self.maps[next_map].prototype = self.copy(self.maps[next_map].prototype);
                let mut edges = mem::take(&mut self.maps[next_map].edges);
                edges.values_mut().for_each(|target| *target = self.copy_map(*target));
                self.maps[next_map].edges = edges;
                next_map += 1;
            }
        }
    }
}
