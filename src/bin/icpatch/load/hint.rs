//! Says why a path gave nothing but `null`, when it only lacks a `[]`.

use icpatch::heap::{Heap, Value, View};

use super::path::{self, Step};

pub fn for_arrays(
    heap: &Heap,
    steps: &[Step],
    records: &[Value],
    results: &[Value],
) -> Option<String> {
    if results.iter().any(|&result| result != Value::NULL) {
        return None;
    }
    // Runs the path again, and steps into arrays wherever a name meets nothing else that has properties.
    let (mut values, mut mended, mut culprit) = (records.to_vec(), Vec::new(), None);
    for step in steps {
        let has = |values: &[Value], view: View| values.iter().any(|value| value.view() == view);
        while *step != Step::Each && has(&values, View::Array) && !has(&values, View::Object) {
            culprit.get_or_insert(step);
            values = values.into_iter().flat_map(Value::values).collect();
            mended.push(&Step::Each);
        }
        values = match step {
            Step::Each => values.into_iter().flat_map(Value::values).collect(),
            Step::Property(key, _) => {
                let name = heap.intern(key);
                values.into_iter().map(|value| value.get(name)).collect()
            }
        };
        mended.push(step);
    }
    let (culprit, mended) = (path::print([culprit?]), path::print(mended));
    Some(format!(
        "`{culprit}` gives null because it meets an array, which has no properties; for each element, use '{}'",
        mended.replace('\'', r"'\''")
    ))
}
