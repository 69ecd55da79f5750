//! Uses icpatch's cells and callable stubs from code that Cranelift compiles.

mod jit;
mod objects;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use icpatch::{Cache, Options};

use jit::Area;
use objects::{LAYOUT, Object, Value, Vm};

fn main() -> Result<()> {
    let vm = Vm::new(vec![['x', 'y', 'z', 'w'], ['w', 'z', 'y', 'x']]);
    let cache = Cache::new(LAYOUT, vm, Options::new())?;
    let area = Area::compile(&cache)?;
    let [first, second] = [0, 1].map(|map| Object::new(map, [2, 3, 5, 7]));
    let calls = [Value::Object(&first); 3].into_iter().chain([Value::Object(&second); 2]);
    for value in calls.chain([Value::Int(9)]) {
        let (result, misses) = (area.call(value), cache.host().misses.take());
        let [cell, stub] =
            area.sites().context("the cell has not run")?.map(|site| cache.feedback(site));
        let (cell, stub) = (cell?.state.as_str(), stub?.state.as_str());
        println!("area {result:2}, {misses} lookups; the cell is {cell}, the stub {stub}");
    }
    Ok(())
}
