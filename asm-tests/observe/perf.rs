//! The perf map and the jitdump.

use std::fs::{self, File};
use std::path::Path;
use std::process::{self, Command};
use std::thread;

use icpatch::symbols::{self, Symbols};
use icpatch::{
    Cache, Case, CodeSpace, Error, Form, Name, Options, Position, Register, Sites, Slot, Strategy,
};
use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};
use serde_json::Value;
use tempfile::TempDir;
use test_support::child::{alone, fork, is_child, this_test};
use test_support::restrict::{deny_flag, limit, mdwe};
use test_support::{Run, piped, run};

use crate::vm::{self, LAYOUT, Object, Vm};

#[derive(Debug)]
pub struct Dumped {
    pub name: String,
    address: usize,
    code: Vec<u8>,
}

/// Reads a jitdump with a parser that is not ours.
pub fn read_jitdump(path: &Path) -> Vec<Dumped> {
    let mut reader = JitDumpReader::new(File::open(path).unwrap()).unwrap();
    let pid = reader.header().pid;
    assert!(path.ends_with(format!("jit-{pid}.dump")));
    let mut symbols: Vec<Dumped> = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        let JitDumpRecord::CodeLoad(load) = record.parse().unwrap() else { panic!("{record:?}") };
        assert_eq!((load.pid, load.vma), (pid, load.code_addr));
        let name = String::from_utf8(load.function_name.as_slice().into_owned()).unwrap();
        let code = load.code_bytes.as_slice().into_owned();
        symbols.push(Dumped { name, address: load.code_addr as usize, code });
    }
    assert_eq!(reader.next_record_offset(), fs::metadata(path).unwrap().len());
    symbols
}

/// Reads and removes the perf map of a process of ours.
pub fn take_perf_map(pid: u32) -> String {
    let path = format!("/tmp/perf-{pid}.map");
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    map
}

fn profiled(directory: &Path) -> Cache<Vm> {
    let symbols = Symbols::new().perf_map().jitdump(directory);
    vm::cache(Options::new().strategy(Strategy::Protect).symbols(symbols))
}

fn dump_in(directory: &Path, pid: u32) -> Vec<Dumped> {
    read_jitdump(&directory.join(format!("jit-{pid}.dump")))
}

#[test]
fn both_files_name_the_thunk_the_function_its_site_and_its_stubs() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let cache = profiled(directory.path());
        let function = vm::load_stub(&cache, "f");
        let site = cache.site_listing(function.sites()[0]).unwrap();
        for map in [1, 1, 2, 3, 4, 5] {
            vm::load(&cache, &function, &Object::plain(map));
        }
        let dump = dump_in(directory.path(), process::id());
        let mut names: Vec<&str> = dump.iter().map(|symbol| &*symbol.name).collect();
        names.dedup();
        let (stub, table) = ("LoadIC x (stub) in f:2:5", "LoadIC x (megamorphic) in f:2:5");
        assert_eq!(names, ["LoadIC miss thunk", "f", "LoadIC x in f:2:5", "f", stub, table]);
        let bytes: Vec<u8> = site.lines().iter().flat_map(|line| line.bytes().to_vec()).collect();
        assert_eq!((dump[2].address, &dump[2].code), (site.address(), &bytes));

        let line = |s: &Dumped| format!("{:x} {:x} {}\n", s.address, s.code.len(), s.name);
        assert_eq!(take_perf_map(process::id()), dump.iter().map(line).collect::<String>());
    });
}

#[test]
fn functions_in_one_buffer_are_named_apart() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let cache = profiled(directory.path());
        let load = cache.template(Form::load(Register::RDI, Register::RAX)).unwrap();
        let (mut code, mut sites) = (vec![0xC3], Sites::new("script"));
        for name in ["f", "g"] {
            sites.begin_function(code.len(), name);
            sites.add(code.len() + 1, &load, Name(2), Position::new(2, 5));
            code.extend([&[0x90], load.bytes(), &[0xC3]].concat());
        }
        let start = cache.install(code, sites).unwrap().address();
        take_perf_map(process::id());
        let dump = dump_in(directory.path(), process::id());
        let at = |offset: usize| {
            let has =
                |it: &&Dumped| (it.address..it.address + it.code.len()).contains(&(start + offset));
            dump.iter().filter(has).map(|it| &*it.name).collect::<Vec<_>>()
        };
        let g = 3 + load.bytes().len();
        let expected = ["script", "f", "LoadIC x in f:2:5", "f", "g", "LoadIC x in g:2:5"];
        assert_eq!([0, 1, 2, g - 1, g, g + 1].map(at), expected.map(|name| vec![name]));
    });
}

#[test]
fn caches_on_several_threads_lose_nothing_of_each_others() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let cache = profiled(directory.path());
                    (0..200).for_each(|_| drop(vm::load_stub(&cache, "f")));
                });
            }
        });
        for place in ["", "icpatch-1", "icpatch-2"] {
            assert_eq!(dump_in(&directory.path().join(place), process::id()).len(), 1 + 3 * 200);
        }
        let map = take_perf_map(process::id());
        let names = map.lines().map(|line| line.splitn(3, ' ').nth(2).unwrap());
        assert_eq!(names.filter(|&name| name == "LoadIC x in f:2:5").count(), 3 * 200);
    });
}

#[test]
fn a_forked_child_has_files_of_its_own() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let cache = profiled(directory.path());
        vm::load_stub(&cache, "before");
        let child = fork(|| drop(vm::load_stub(&cache, "child")));
        let child_id = child.id();
        child.succeeds();
        vm::load_stub(&cache, "after");
        for (pid, expected) in [(process::id(), &["before", "after"][..]), (child_id, &["child"])] {
            let dump = dump_in(directory.path(), pid);
            let names = dump.iter().map(|symbol| &*symbol.name).filter(|name| !name.contains(' '));
            assert_eq!(names.step_by(2).collect::<Vec<&str>>(), expected);
            assert_eq!(take_perf_map(pid).lines().count(), dump.len());
        }
    });
}

#[test]
fn what_cannot_work_is_refused_with_the_cause() {
    let refusal = |symbols: Symbols| {
        let options = Options::new().strategy(Strategy::Dual).symbols(symbols);
        Cache::new(LAYOUT, Vm::default(), options).unwrap_err()
    };
    let error = refusal(Symbols::new().perf_map());
    assert!(matches!(error, Error::Symbols(symbols::Error::PerfMapWithDual)), "{error}");
    let directory = tempfile::tempdir().unwrap();
    let error = refusal(Symbols::new().jitdump(directory.path().join("no\nsuch"))).to_string();
    assert!(error.contains("no\\nsuch/jit-") && error.contains("No such file"), "{error}");
}

#[test]
fn a_file_that_cannot_grow_stays_readable_and_does_not_stop_the_vm() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let cache = profiled(directory.path());
        limit(libc::RLIMIT_FSIZE, 2000);
        for _ in 0..100 {
            let function = vm::load_stub(&cache, "f");
            assert_eq!([1, 1].map(|map| vm::load(&cache, &function, &Object::plain(map)))[1], 1001);
        }
        let error = cache.flush().unwrap_err().to_string();
        assert!(error.contains(".dump\": File too large"), "{error}");
        assert!(dump_in(directory.path(), process::id()).len() > 3);
        assert!(take_perf_map(process::id()).ends_with(" f\n"));
    });
}

fn check_perf_map_is_ignored(restrict: fn()) {
    alone(|| {
        let options = || Options::new().symbols(Symbols::new().perf_map());
        let earlier = vm::cache(options());
        let function = vm::load_stub(&earlier, "f");
        earlier.check_symbols().unwrap();
        restrict();
        (0..2).for_each(|_| _ = vm::load(&earlier, &function, &Object::plain(1)));
        let (cache, space) = (vm::cache(options()), CodeSpace::new(options()).unwrap());
        for outcome in [earlier.check_symbols(), cache.check_symbols(), space.check_symbols()] {
            assert!(matches!(outcome, Err(Error::Symbols(symbols::Error::PerfMapIgnored))));
        }
        take_perf_map(process::id());

        let directory = tempfile::tempdir().unwrap();
        let advised = Options::new().symbols(Symbols::new().jitdump(directory.path()));
        vm::cache(advised).check_symbols().unwrap();
    });
}

#[test]
#[ignore = "needs Linux 6.3"]
fn under_mdwe_the_vm_hears_that_perf_will_ignore_its_map() {
    check_perf_map_is_ignored(mdwe);
}

#[test]
fn so_it_does_where_a_policy_refuses_mprotect() {
    check_perf_map_is_ignored(|| {
        deny_flag(libc::SYS_mprotect, 2, libc::PROT_EXEC as u32, libc::EACCES);
    });
}

/// Spends its time in a site and its stub. A few quick instructions might never be sampled, so both
/// have to wait for memory.
fn be_hot(cache: &Cache<Vm>) {
    let function = vm::load_stub(cache, "hot");
    let objects: Vec<Object> =
        (0..200_000).map(|_| Object::new(2, Case::field(Slot::OutOfLine(0)))).collect();
    let mut objects: Vec<&Object> = objects.iter().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut objects);
    (0..2).for_each(|_| _ = vm::load(cache, &function, &Object::plain(1)));
    for object in objects.iter().cycle().take(5_000_000) {
        vm::load(cache, &function, object);
    }
}

fn run_in(directory: &Path, mut command: Command) -> Run {
    // perf keeps copies of what it has seen under `HOME`.
    run(command.current_dir(directory).env("HOME", directory), "").ok()
}

/// A directory with `raw.data`, in which the real perf has recorded this test.
fn record() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let record = "perf record -k mono -e cpu-clock:u -F 5000 -o raw.data --";
    run_in(directory.path(), this_test(&Vec::from_iter(record.split(' '))));
    directory
}

/// What `perf report` makes of `be_hot`.
fn profile(strategy: Strategy, symbols: Symbols, inject: bool) -> Option<String> {
    if is_child() {
        fs::write("pid", process::id().to_string()).unwrap();
        be_hot(&vm::cache(Options::new().strategy(strategy).symbols(symbols)));
        return None;
    }
    let directory = record();
    let perf = |arguments: &str| {
        run_in(directory.path(), piped("perf", &Vec::from_iter(arguments.split(' '))))
    };
    if inject {
        perf("inject --jit -i raw.data -o jit.data");
    }
    let data = if inject { "jit.data" } else { "raw.data" };
    let report = perf(&format!("report --stdio --sort symbol -i {data}"));
    if !inject {
        take_perf_map(fs::read_to_string(directory.path().join("pid")).unwrap().parse().unwrap());
    }
    Some(report.stdout)
}

#[track_caller]
fn assert_names_shown(report: Option<String>) {
    let Some(report) = report else { return };
    for name in ["LoadIC x in hot:2:5", "LoadIC x (stub) in hot:2:5"] {
        assert!(report.contains(name), "no {name} in\n{report}");
    }
}

#[test]
#[ignore = "needs perf"]
fn perf_shows_the_names_of_a_perf_map() {
    assert_names_shown(profile(Strategy::Protect, Symbols::new().perf_map(), false));
}

#[test]
#[ignore = "needs perf"]
fn perf_shows_the_names_of_a_jitdump_with_dual() {
    assert_names_shown(profile(Strategy::Dual, Symbols::new().jitdump("."), true));
}

#[test]
#[ignore = "needs perf"]
fn perf_shows_the_names_of_a_second_caches_jitdump_with_protect() {
    let symbols = Symbols::new().jitdump(".");
    let _first = is_child().then(|| vm::cache(Options::new().symbols(symbols.clone())));
    assert_names_shown(profile(Strategy::Protect, symbols, true));
}

/// `samply import` names samples as `samply record` does, and needs no leave to watch the kernel.
#[test]
#[ignore = "needs perf and samply"]
fn samply_shows_the_names_of_a_jitdump_with_dual_before_and_after_a_fork() {
    if is_child() {
        let symbols = Symbols::new().jitdump(".");
        let cache = vm::cache(Options::new().strategy(Strategy::Dual).symbols(symbols));
        fork(|| be_hot(&cache)).succeeds();
        return be_hot(&cache);
    }
    let directory = record();
    let import = ["import", "--save-only", "-o", "profile.json", "raw.data"];
    run_in(directory.path(), piped("samply", &import));
    let profile = fs::read(directory.path().join("profile.json")).unwrap();
    let profile: Value = serde_json::from_slice(&profile).unwrap();
    let sampled_functions = |thread: &Value| {
        let strings = thread["stringArray"].as_array().unwrap();
        let names = thread["funcTable"]["name"].as_array().unwrap().iter();
        names.map(|name| strings[name.as_u64().unwrap() as usize].to_string()).collect::<String>()
    };
    let threads = profile["threads"].as_array().unwrap().iter().map(sampled_functions);
    let hot: Vec<String> = threads.filter(|names| names.contains("hot")).collect();
    assert_eq!(hot.len(), 2, "{hot:?}");
    hot.into_iter().for_each(|names| assert_names_shown(Some(names)));
}
