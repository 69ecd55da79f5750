//! Objects, and which of them reach which site.

/// Word 0 is the map, and the rest are fields.
pub type Object = [u64; 16];

/// Generated code: takes a receiver, or a row of them, and gives what it computed.
pub type Code = extern "C" fn(*const u64) -> u64;

pub const MAPS: usize = 64;

/// How many rows of receivers take turns: too many for a branch predictor to learn.
const ROWS: usize = 64;

/// Where `name` is in objects of `map`. It varies with both.
pub fn offset(map: u64, name: u64) -> i32 {
    8 + 8 * ((map * 7 + name) % 15) as i32
}

/// How a function's sites get their receivers, and what becomes of their results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Each result is the next site's receiver.
    Chain,
    /// All sites read one object, and the results are added up.
    Sum,
    /// Each site reads the next receiver of a row, and the results are added up.
    Rows,
}

/// Site `i` loads the property `i`.
pub struct Workload {
    pub flow: Flow,
    /// The maps that each site sees.
    pub maps: Vec<Vec<u64>>,
    /// One for each map, from 1 up.
    objects: Box<[Object]>,
    /// The address of each site's receiver, in each turn.
    pub rows: Vec<Vec<u64>>,
    expected: u64,
}

impl Workload {
    pub fn chain(sites: usize) -> Self {
        Self::new(Flow::Chain, vec![vec![1]; sites])
    }

    pub fn sum(sites: usize) -> Self {
        Self::new(Flow::Sum, vec![vec![1]; sites])
    }

    /// Every site sees `count` maps.
    pub fn uniform(sites: usize, count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self::new(Flow::Rows, (0..sites).map(|_| some_maps(&mut random, count)).collect())
    }

    /// The same receivers, but each site meets each of its maps in one run.
    pub fn in_runs(mut self) -> Self {
        for (site, maps) in self.maps.iter().enumerate() {
            let mut turns: Vec<u64> = self.rows.iter().map(|row| row[site]).collect();
            let object = |map: u64| self.objects[map as usize - 1].as_ptr() as u64;
            turns.sort_by_key(|&turn| maps.iter().position(|&map| object(map) == turn));
            self.rows.iter_mut().zip(turns).for_each(|(row, turn)| row[site] = turn);
        }
        self
    }

    /// Every site sees `count` maps, and the first of them nine times in ten.
    pub fn skewed(sites: usize, count: usize) -> Self {
        let (mut random, maps) = (fastrand::Rng::with_seed(3), Self::uniform(sites, count).maps);
        Self::with_turns(Flow::Rows, maps, |maps| {
            let mut turns: Vec<u64> = maps[1..].iter().copied().cycle().take(ROWS / 10).collect();
            turns.resize(ROWS, maps[0]);
            random.shuffle(&mut turns);
            turns
        })
    }

    /// 66% of sites see one map, 19% two to four, and 15% five to sixteen, in shuffled order.
    pub fn mix(sites: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let site = |at: usize| {
            let count: usize = match at * 100 / sites {
                0..66 => 1,
                66..85 => random.usize(2..=4),
                _ => random.usize(5..=16),
            };
            some_maps(&mut random, count)
        };
        let mut maps: Vec<Vec<u64>> = (0..sites).map(site).collect();
        random.shuffle(&mut maps);
        Self::new(Flow::Rows, maps)
    }

    fn new(flow: Flow, maps: Vec<Vec<u64>>) -> Self {
        // Each site meets each of its maps about equally often, in its own random order.
        let mut random = fastrand::Rng::with_seed(2);
        Self::with_turns(flow, maps, |maps| {
            let mut turns: Vec<u64> = maps.iter().copied().cycle().take(ROWS).collect();
            random.shuffle(&mut turns);
            turns
        })
    }

    /// `turns` gives the map that a site with these maps meets in each row.
    fn with_turns(
        flow: Flow,
        maps: Vec<Vec<u64>>,
        mut turns: impl FnMut(&[u64]) -> Vec<u64>,
    ) -> Self {
        let object = |map: u64| std::array::from_fn(|at| map + 1000 * at as u64);
        let mut objects: Box<[Object]> = (1..=MAPS as u64).map(object).collect();
        let value = |map: u64, name: usize| {
            objects[map as usize - 1][offset(map, name as u64) as usize / 8]
        };
        let (mut rows, mut expected): (Vec<Vec<u64>>, u64) = (Vec::new(), 0);
        match flow {
            Flow::Chain => {
                expected = objects.as_ptr() as u64;
                objects[0][1..].fill(expected);
            }
            Flow::Sum => expected = (0..maps.len()).map(|name| value(1, name)).sum(),
            Flow::Rows => {
                rows = vec![Vec::new(); ROWS];
                for (name, maps) in maps.iter().enumerate() {
                    for (row, map) in rows.iter_mut().zip(turns(maps)) {
                        row.push(objects[map as usize - 1].as_ptr() as u64);
                        expected += value(map, name);
                    }
                }
            }
        }
        Self { flow, maps, objects, rows, expected }
    }

    pub fn sites(&self) -> usize {
        self.maps.len()
    }

    /// How many loads one `run` does.
    pub fn loads(&self) -> usize {
        self.sites() * self.rows.len().max(1)
    }

    /// Runs `code` over all the receivers, and checks what it computed.
    #[inline]
    pub fn run(&self, code: Code) {
        let computed: u64 = match self.flow {
            Flow::Chain | Flow::Sum => code(self.objects[0].as_ptr()),
            Flow::Rows => self.rows.iter().map(|row| code(row.as_ptr())).sum(),
        };
        assert_eq!(computed, self.expected, "generated code computed a wrong value");
    }
}

fn some_maps(random: &mut fastrand::Rng, count: usize) -> Vec<u64> {
    let mut maps: Vec<u64> = (1..=MAPS as u64).collect();
    random.shuffle(&mut maps);
    maps.truncate(count);
    maps
}

/// The bytes around the sites. Every side uses them, so that only the sites differ.
///
/// A site takes its receiver in `rdi` (`rax` in a chain), and leaves its result in `rax`. The row
/// is in `rbx`, the sum in `r12`, and `rbp` is left for a baseline's data.
pub mod frame {
    use dynasmrt::{DynasmApi, dynasm};

    use super::Flow;

    pub fn enter(asm: &mut impl DynasmApi) {
        dynasm!(asm; .arch x64; push rbx; push rbp; push r12; mov rbx, rdi; mov rax, rdi; xor r12d, r12d);
    }

    pub fn before_site(asm: &mut impl DynasmApi, flow: Flow, site: usize) {
        if flow == Flow::Rows {
            dynasm!(asm; .arch x64; mov rdi, [rbx + 8 * site as i32]);
        }
    }

    pub fn after_site(asm: &mut impl DynasmApi, flow: Flow) {
        if flow != Flow::Chain {
            dynasm!(asm; .arch x64; add r12, rax);
        }
    }

    pub fn leave(asm: &mut impl DynasmApi, flow: Flow) {
        if flow != Flow::Chain {
            dynasm!(asm; .arch x64; mov rax, r12);
        }
        dynasm!(asm; .arch x64; pop r12; pop rbp; pop rbx; ret);
    }
}
