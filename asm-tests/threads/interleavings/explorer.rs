//! Every state that a reader of one site could be paused in.
//!
//! A reader in generated code is only its registers and the top of its stack, so it can be copied.
//! Before and after each write to the site, which it sees as the site's [`Writer`], the [`Explorer`]
//! starts new readers, and single-steps every state to its end on the processor, keeping each state
//! on the way. One run of the cache therefore meets all the ways to pause a reader, for any time
//! and any number of times.
//!
//! A reader that misses ends there. The site's slow path is the VM's own, so it takes no lock.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use icpatch::iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use icpatch::{Kind, Writer};
use libc::{REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
use test_support::OwnMemory;
use test_support::atomic_vm::{Heap, Site, Vm};
use test_support::trap::{Registers, Suspended};

const STORED: u64 = u64::MAX;

/// A shape and a key.
pub type Access = (usize, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    WrongValue,
    WrongCall,
    WrongSlot,
    NoStore,
    PassedPoint,
    /// It was paused in one sort of body and would go on in another, perhaps in mid-instruction.
    OtherBody,
    FreedCode,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reader {
    thread: Suspended,
    access: Access,
    /// The oldest version and tier that it may see, given when it started.
    floors: [u64; 2],
    has_stored: bool,
    /// What lay ahead of it in the site when it was paused.
    ahead: u64,
    /// Where in the site it is to go on, while it is in code that the site has called.
    returns_to: Option<usize>,
}

impl Reader {
    fn address(&self) -> usize {
        self.thread.registers.get(REG_RIP) as usize
    }

    /// Its address or, inside a call, that of the site's next instruction.
    fn place(&self) -> usize {
        self.returns_to.unwrap_or(self.address())
    }
}

pub struct Explorer {
    vm: Vm,
    site: Site,
    /// Where the site ends. Its slow path starts one byte later.
    end: usize,
    is_tail: bool,
    accesses: [Access; 3],
    /// Each state, and its instruction if running that again would give nothing new.
    paused: HashMap<Reader, Option<Instruction>>,
    stack: Vec<u64>,
    /// The accesses that have hit since the last safepoint.
    pub hits: BTreeSet<Access>,
    /// The greatest fault of the first exploration that had any. No reader runs after that.
    pub fault: Option<Fault>,
}

/// # Safety
/// `code` is readable, and nothing writes to it while the decoder is used.
unsafe fn decoder<'a>(code: Range<usize>) -> Decoder<'a> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) };
    Decoder::with_ip(64, bytes, code.start as u64, DecoderOptions::NONE)
}

impl Explorer {
    pub fn new(vm: Vm, site: Site, size: usize, is_tail: bool, accesses: [Access; 3]) -> Self {
        let (end, stack, (paused, hits, fault)) =
            (site.address + size, vec![0; 1 << 14], Default::default());
        Self { vm, site, end, is_tail, accesses, paused, stack, hits, fault }
    }

    /// Forgets every reader, since each has been run to its end.
    pub fn safepoint(&mut self) {
        self.paused.clear();
        self.hits.clear();
    }

    /// Lets every reader, old or new, run for any number of instructions.
    pub fn explore(&mut self) {
        if self.fault.is_some() {
            return;
        }
        for access in self.accesses {
            self.paused.entry(self.start(access)).or_default();
        }
        let mut pending: Vec<_> = self.paused.keys().copied().collect();
        while let Some(reader) = pending.pop() {
            match self.step(reader) {
                Ok(Some(next)) if !self.paused.contains_key(&next) => {
                    self.paused.insert(next, None);
                    pending.push(next);
                }
                outcome => self.fault = self.fault.max(outcome.err()),
            }
        }
    }

    fn start(&self, access @ (shape, key): Access) -> Reader {
        let (vm, kind) = (&self.vm, self.site.kind);
        let [first, second] = vm.operands(kind, vm.object(0, shape), key);
        let mut registers = Registers::new(self.site.address);
        registers.set(REG_RDI, first);
        registers.set(REG_RSI, if kind == Kind::Store { STORED } else { second });
        registers.set(REG_RDX, STORED);
        let mut thread = Suspended::new(registers);
        if self.is_tail {
            thread.push(self.end as u64);
        }
        let floors = [vm.floor(shape), vm.methods.floor(shape)];
        Reader { thread, access, floors, has_stored: false, ahead: 0, returns_to: None }
    }

    /// A hash of the site's instructions from `address` on, without their numbers. At the site's
    /// start a reader has done nothing, so anything may follow.
    fn ahead(&self, address: usize) -> u64 {
        if !(self.site.address + 1..self.end).contains(&address) {
            return 0;
        }
        let mut hasher = DefaultHasher::new();
        // SAFETY: these are the site's bytes, and the cache is not running.
        for it in unsafe { decoder(address..self.end) } {
            (it.code(), it.len(), it.op0_register(), it.memory_base()).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The reader after one more instruction, unless that ends it or gives nothing new.
    fn step(&mut self, mut reader: Reader) -> Result<Option<Reader>, Fault> {
        let ((shape, key), address) = (reader.access, reader.address());
        if reader.thread.registers.is_at(&[0xCC]) {
            return Err(Fault::FreedCode);
        } else if reader.ahead != self.ahead(reader.place()) {
            return Err(Fault::OtherBody);
        }
        // SAFETY: the rest of a page of code is readable.
        let next = unsafe { decoder(address..(address | 0xFFF) + 1) }.decode();
        let is_pure = !next.is_invalid() && next.op_kinds().all(|it| it != OpKind::Memory);
        if self.paused.insert(reader, is_pure.then_some(next)) == Some(Some(next)) {
            return Ok(None);
        }

        let object = self.vm.object(0, shape);
        let before = object.slots.each_ref().map(|slot| slot.load(SeqCst));
        reader.thread.step(&mut self.stack);
        if let Some(at) = object.slots.iter().position(|slot| slot.load(SeqCst) == STORED) {
            object.slots[at].store(before[at], SeqCst);
            reader.has_stored = true;
            if at != Heap::slot(shape, key, 0) {
                return Err(Fault::WrongSlot);
            }
        }
        if reader.address() == self.end {
            self.hits.insert(reader.access);
            return self.judge(&reader).map(|()| None);
        }
        let is_call =
            next.mnemonic() == Mnemonic::Call && (self.site.address..self.end).contains(&address);
        let returns_to = if is_call { Some(next.next_ip() as usize) } else { reader.returns_to };
        reader.returns_to = returns_to.filter(|&it| it != reader.address());
        reader.ahead = self.ahead(reader.place());
        Ok((reader.address() != self.end + 1).then_some(reader))
    }

    fn judge(&self, reader: &Reader) -> Result<(), Fault> {
        let Reader { access: (shape, key), floors: floors @ [floor, _], .. } = *reader;
        let (vm, got) = (&self.vm, reader.thread.registers.get(REG_RAX));
        let (is_right, fault) = match self.site.kind {
            Kind::InvalidationPoint => (self.site.may_be_passed(vm, floor), Fault::PassedPoint),
            kind if kind.is_store() => (reader.has_stored, Fault::NoStore),
            kind if kind.is_call() => (vm.allows_call(shape, key, floors, got), Fault::WrongCall),
            _ => (vm.allows(vm.object(0, shape), key, floor, got), Fault::WrongValue),
        };
        if is_right { Ok(()) } else { Err(fault) }
    }
}

/// The VM's own code, which is explored before and after each write.
#[derive(Clone)]
pub struct Explored {
    pub memory: OwnMemory,
    /// `None` while no reader can run.
    pub explorer: Arc<Mutex<Option<Explorer>>>,
    /// Whether readers also run between the words of one write.
    splits_writes: bool,
    /// The words that are open, as they were.
    before: Vec<(usize, [u8; 8])>,
}

impl Explored {
    pub fn new(memory: OwnMemory, splits_writes: bool) -> Self {
        Self { memory, explorer: Arc::default(), splits_writes, before: Vec::new() }
    }

    pub fn explore(&self) {
        self.explorer.lock().unwrap().as_mut().map(Explorer::explore);
    }
}

fn words(range: &Range<usize>) -> Vec<(usize, [u8; 8])> {
    // SAFETY: the cache opens only code, and an aligned word lies in one page.
    let word = |at: usize| (at, unsafe { (at as *const [u8; 8]).read_volatile() });
    (range.start / 8 * 8..range.end).step_by(8).map(word).collect()
}

// SAFETY: `memory` is a writer, and does the work.
unsafe impl Writer for Explored {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        self.explore();
        self.before = words(&range);
        self.memory.open(range)
    }

    /// To split a write, takes it back and does it again a word at a time.
    fn close(&mut self, range: Range<usize>) {
        self.memory.close(range.clone());
        let mut changes: Vec<_> = self.before.iter().zip(words(&range)).collect();
        changes.retain(|(before, after)| *before != after);
        if !self.splits_writes || changes.len() < 2 {
            return self.explore();
        }
        changes.iter().for_each(|((at, before), _)| self.memory.write(*at, before));
        for (_, (at, after)) in changes {
            self.memory.write(at, &after);
            self.explore();
        }
    }
}
